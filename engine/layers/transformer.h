// The parts of a transformer (Vaswani et al., 2017) that architectures share. Checkpoints differ in
// what they call them, so each part takes its names, relative to the scope; they may hold dots.
#pragma once

#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "engine/graph/functions.h"
#include "engine/weights/config.h"

namespace tessera {

// How many of the children 0, 1, ... of `layers` to build: `configured`, unless one is missing,
// which fails the builder. A config therefore cannot ask for more work than its checkpoint holds.
int LayerCount(const Scope& layers, int configured);
// The width of each of `heads` equal heads of x. Fails the builder unless they divide it.
int HeadDim(Value x, int heads);
// A norm's epsilon. One outside [0, 1] is refused in `config`.
float ReadEpsilon(const Config& config, std::string_view key, double fallback);

struct AttentionNames {
  std::string_view query = "q_proj";
  std::string_view key = "k_proj";
  std::string_view value = "v_proj";
  std::string_view output = "out_proj";
};

// Projects its three inputs, attends, and projects the result.
Value MultiHeadAttention(const Scope& s, const AttentionNames& names, Value queries, Value keys,
                         Value values, AttentionOptions options);
// A decoder's attention to its own past, which is kept in layer `layer` of kSelfCache.
Value CausalSelfAttention(const Scope& s, const AttentionNames& names, Value x, int layer,
                          AttentionOptions options);
// The two halves of a decoder layer's attention to its encoder: one for each graph.
CacheSlot WriteCrossCache(const Scope& s, const AttentionNames& names, Value encoded, int layer,
                          int head_dim);
Value CrossAttention(const Scope& s, const AttentionNames& names, Value x, const CacheSlot& encoded,
                     AttentionOptions options);

struct MlpNames {
  std::string_view up = "fc1";
  std::string_view down = "fc2";
};

// down(activation(up(x)))
Value Mlp(const Scope& s, const MlpNames& names, Value x, Activation activation);
// down(activation(gate(x)) * up(x))
Value GatedMlp(const Scope& s, std::string_view gate, const MlpNames& names, Value x,
               Activation activation);

struct BlockConfig {
  int heads = 1;
  Activation activation = Activation::kGelu;
  float epsilon = 1e-5f;
  bool pre_norm = false;
};

// x + branch(LayerNorm(x)) if the block is pre-norm, or else LayerNorm(x + branch(x)).
Value Residual(const Scope& norm, const BlockConfig& block, Value x,
               absl::FunctionRef<Value(Value)> branch);

// The defaults are those of BART and DETR.
struct BlockNames {
  std::string_view attention = "self_attn";  // The scope of `projections`.
  AttentionNames projections;
  std::string_view attention_norm = "self_attn_layer_norm";
  MlpNames mlp;
  std::string_view mlp_norm = "final_layer_norm";
};

// Attention over the whole item, then an MLP. `positions` are added to what the queries and keys
// are projected from, as in DETR.
Value EncoderBlock(const Scope& s, const BlockNames& names, const BlockConfig& block, Value x,
                   std::optional<Value> positions = std::nullopt);

}  // namespace tessera
