#include "engine/layers/patches.h"

#include <algorithm>
#include <utility>

namespace tessera {

Value Pixels(Builder& builder, const Config& config, std::string_view key) {
  if (config.Int(key, kPixelChannels) != kPixelChannels) config.Refuse(key, "images are RGB");
  return builder.Input(ElementType::kFloat32, kPixelChannels);
}

std::vector<int> ReadSizes(const Config& config, std::string_view key, std::vector<int> fallback,
                           size_t count, int limit) {
  std::vector<int> sizes = config.Ints(key, std::move(fallback));
  const auto in_range = [&](int size) { return size >= 1 && size <= limit; };
  if (sizes.size() != count || !std::ranges::all_of(sizes, in_range)) {
    config.Refuse(key, Cat("it must hold ", count, " value(s) from 1 to ", limit));
    sizes.assign(count, 1);
  }
  return sizes;
}

Extent ReadExtent(const Config& config, std::string_view key, int fallback, int limit) {
  const size_t count = config.Ints(key).size() > 1 ? 2 : 1;
  const std::vector<int> sides = ReadSizes(config, key, {fallback}, count, limit);
  return {.height = sides.front(), .width = sides.back()};
}

int ReadPatchSize(const Config& config, int fallback) {
  const Extent patch = ReadExtent(config, "patch_size", fallback, kMaxWindowSize);
  if (patch.height != patch.width) config.Refuse("patch_size", "patches must be square");
  return patch.width;
}

Value Patches(Value x, int size) { return Unfold(x, {.size = size, .stride = size}); }

Value PatchEmbedding(const Scope& s, Value x, int size) {
  const Value patches = Patches(x, size);
  LinearOp op = ReadLinear(s, patches.channels());
  op.weight = op.weight.TransposeWithinRows(x.channels());
  return Linear(std::move(op), patches, s.path());
}

}  // namespace tessera
