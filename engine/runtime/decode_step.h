// Execution: one batch through a decoder's graphs.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/runtime/runner.h"

namespace tessera {

class Decoder;

// Consecutive tokens of one sequence: a whole source, part of a prompt, or the newest token.
struct Chunk {
  std::span<const int32_t> tokens;
  int first_position = 0;
  int prompt_length = 0;
  int wanted = 0;  // How many of the last tokens need logits.
  std::array<CacheUse, kCaches> caches;
};

// A run that can pause between nodes. A decoder has one run at a time.
class DecodeStep {
 public:
  // Gets a group of rows on the host. `first` counts the wanted rows of all chunks before them.
  using LogitsVisitor = absl::FunctionRef<void(int first, const TensorView& logits)>;

  explicit DecodeStep(const Decoder& decoder) : decoder_(decoder) {}

  // Both abandon any earlier run. The chunks need only live until they return.
  absl::Status StartEncoder(std::span<const Chunk> sources, std::byte* kv_pool);
  absl::Status StartDecoder(std::span<const Chunk> chunks, std::byte* kv_pool);

  // Works until `should_yield` says so, and returns whether the run is complete.
  absl::StatusOr<bool> Resume(absl::FunctionRef<bool()> should_yield, LogitsVisitor visit);

 private:
  absl::Status Start(Runner& runner, std::span<const Chunk> chunks, std::byte* kv_pool);
  absl::Status StartHead();

  const Decoder& decoder_;
  Runner* running_ = nullptr;
  int wanted_ = 0;
  int visited_ = 0;

  // Kept for their capacity.
  std::vector<int32_t> row_numbers_;  // 0, 1, 2...
  std::vector<std::array<InputRows, 2>> inputs_;
  std::vector<BatchItem> items_;
};

}  // namespace tessera
