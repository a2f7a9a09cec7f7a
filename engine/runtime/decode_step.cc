#include "engine/runtime/decode_step.h"

#include <algorithm>
#include <iterator>

#include "engine/runtime/decoder.h"

namespace tessera {
namespace {

// The logits held at a time: enough rows to pay for reading the head's weights.
constexpr int kGroupLogits = 4 << 20;
constexpr int kFewestGroupRows = 32;
constexpr int kMostGroupRows = 256;

}  // namespace

absl::Status DecodeStep::StartEncoder(std::span<const Chunk> sources, std::byte* kv_pool) {
  return Start(*decoder_.encoder(), sources, kv_pool);
}

absl::Status DecodeStep::StartDecoder(std::span<const Chunk> chunks, std::byte* kv_pool) {
  return Start(decoder_.body(), chunks, kv_pool);
}

absl::Status DecodeStep::Start(Runner& runner, std::span<const Chunk> chunks, std::byte* kv_pool) {
  for (const Chunk& chunk : chunks) {
    while (row_numbers_.size() < chunk.tokens.size()) row_numbers_.push_back(row_numbers_.size());
  }
  running_ = &runner;
  wanted_ = 0;
  visited_ = 0;
  inputs_.resize(chunks.size());
  items_.resize(chunks.size());
  for (size_t i = 0; i < chunks.size(); ++i) {
    const Chunk& chunk = chunks[i];
    const int rows = std::ssize(chunk.tokens);
    inputs_[i] = {InputRows{{1, rows}, chunk.tokens.data()},
                  InputRows{{1, chunk.wanted}, row_numbers_.data() + rows - chunk.wanted}};
    items_[i] = {.inputs = std::span(inputs_[i]).first(runner.graph().inputs),
                 .first_position = chunk.first_position,
                 .prompt_length = chunk.prompt_length,
                 .caches = chunk.caches};
    wanted_ += chunk.wanted;
  }
  return runner.Start(items_, kv_pool);
}

absl::Status DecodeStep::StartHead() {
  const int most_rows =
      std::clamp(kGroupLogits / decoder_.vocabulary_size(), kFewestGroupRows, kMostGroupRows);
  const int left = wanted_ - visited_;
  const int rows = DivideUp(left, DivideUp(left, most_rows));
  const TensorView hidden = decoder_.body().DeviceOutput(0);
  TESSERA_CHECK(hidden.stride == hidden.channels);
  const InputRows input{{1, rows}, hidden.row<float>(visited_), /*on_device=*/true};
  const BatchItem item{.inputs = {&input, 1}};
  running_ = &decoder_.head();
  return running_->Start({&item, 1});
}

absl::StatusOr<bool> DecodeStep::Resume(absl::FunctionRef<bool()> should_yield,
                                        LogitsVisitor visit) {
  while (running_->Resume(should_yield)) {
    if (running_ == &decoder_.head()) {
      TESSERA_ASSIGN_OR_RETURN(const TensorView logits, running_->HostOutput(0));
      visit(visited_, logits);
      visited_ += logits.rows();
    } else if (wanted_ == 0) {
      // Nothing is downloaded, so this is where a fault shows and where the run's time is spent.
      TESSERA_RETURN_IF_ERROR(running_->backend().Synchronize());
    }
    if (visited_ == wanted_) return true;
    TESSERA_RETURN_IF_ERROR(StartHead());
    if (should_yield()) break;
  }
  return false;
}

}  // namespace tessera
