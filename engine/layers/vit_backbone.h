// What ViT and its descendants share, under transformers' names.
#pragma once

#include "engine/graph/functions.h"
#include "engine/layers/transformer.h"
#include "engine/weights/config.h"

namespace tessera {

struct VitConfig {
  int patch_size = 1;
  Extent trained_grid;  // Of the position table.
  int layers = 0;
  bool qkv_bias = true;
  BlockConfig block;
};

// The two defaults are those in which the descendants differ.
VitConfig ReadVitConfig(const Config& config, int default_patch_size, double default_epsilon);

// The grid of an image's patches.
LayoutId PatchGrid(const VitConfig& c, Value pixels);
// A class token, then the embedded patches. Positions are resized to fit any grid.
Value VitTokens(const Scope& s, const VitConfig& c, Value pixels);
Value VitAttention(const Scope& s, const VitConfig& c, Value x);

}  // namespace tessera
