#include "engine/weights/weight_tape.h"

#include <algorithm>

namespace tessera {

WeightTape::Bytes WeightTape::Next(size_t size, Blob::Use use, absl::FunctionRef<Bytes()> make) {
  if (mode_ == Mode::kReplaying) {
    if (blobs_.empty() || blobs_.back().size != size || blobs_.back().use != use) {
      return absl::DataLossError("the cached weights are those of another model");
    }
    Bytes data = std::move(blobs_.back().data);
    blobs_.pop_back();
    if (use == Blob::Use::kWhole) mapped_.emplace_back(*data, size);
    return data;
  }
  Bytes data = make();
  if (data.ok() && mode_ == Mode::kRecording) blobs_.push_back({*data, size, use});
  return data;
}

void WeightTape::Record() { mode_ = Mode::kRecording; }

void WeightTape::Replay(std::vector<Blob> blobs) {
  mode_ = Mode::kReplaying;
  blobs_ = std::move(blobs);
  std::ranges::reverse(blobs_);
  std::erase_if(mapped_, [](const auto& blob) { return blob.first.expired(); });
}

std::vector<Blob> WeightTape::Stop() {
  mode_ = Mode::kIdle;
  return std::exchange(blobs_, {});
}

size_t WeightTape::MappedBytes() const {
  size_t bytes = 0;
  for (const auto& [data, size] : mapped_) bytes += data.expired() ? 0 : size;
  return bytes;
}

absl::StatusOr<std::vector<float>> TapedFloats(
    WeightTape* tape, size_t count,
    absl::FunctionRef<absl::StatusOr<std::vector<float>>()> compute) {
  if (tape == nullptr) return compute();
  const auto make = [&]() -> WeightTape::Bytes {
    TESSERA_ASSIGN_OR_RETURN(std::vector<float> values, compute());
    TESSERA_CHECK(values.size() == count);
    const auto owner = std::make_shared<std::vector<float>>(std::move(values));
    return std::shared_ptr<const std::byte>(owner, reinterpret_cast<std::byte*>(owner->data()));
  };
  TESSERA_ASSIGN_OR_RETURN(const auto data,
                           tape->Next(count * sizeof(float), Blob::Use::kWhole, make));
  const auto* values = reinterpret_cast<const float*>(data.get());
  return std::vector(values, values + count);
}

}  // namespace tessera
