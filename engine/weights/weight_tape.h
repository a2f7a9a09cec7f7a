#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/base/status.h"

namespace tessera {

// Constant bytes that a load derives from a checkpoint.
struct Blob {
  enum class Use : uint8_t {
    kWhole,  // Every run reads all of it.
    kRows,   // A run reads a few rows, so the rest need not be resident.
  };

  std::shared_ptr<const std::byte> data;
  size_t size = 0;
  Use use = Use::kWhole;
};

// Loading a model asks for the same blobs in the same order each time, so one load can record them
// and a later one replay them. Outside either, every blob is simply made. Not thread-safe.
class WeightTape {
 public:
  using Bytes = absl::StatusOr<std::shared_ptr<const std::byte>>;

  // `packing` names whatever about the back end decides the bytes.
  explicit WeightTape(std::string packing) : packing_(std::move(packing)) {}

  const std::string& packing() const { return packing_; }

  // `make` must not use the tape.
  Bytes Next(size_t size, Blob::Use use, absl::FunctionRef<Bytes()> make);

  void Record();
  void Replay(std::vector<Blob> blobs);
  // Ends either, and returns the blobs that were recorded, or that were not asked for.
  std::vector<Blob> Stop();

  // Of the replayed blobs that are read whole and still in use. They must stay resident, though
  // the system counts a file's pages as free.
  size_t MappedBytes() const;

 private:
  enum class Mode : uint8_t { kIdle, kRecording, kReplaying };

  std::string packing_;
  Mode mode_ = Mode::kIdle;
  std::vector<Blob> blobs_;  // Reversed while replaying.
  std::vector<std::pair<std::weak_ptr<const std::byte>, size_t>> mapped_;
};

// `count` floats that are costly to compute. `tape` may be null.
absl::StatusOr<std::vector<float>> TapedFloats(
    WeightTape* tape, size_t count,
    absl::FunctionRef<absl::StatusOr<std::vector<float>>()> compute);

}  // namespace tessera
