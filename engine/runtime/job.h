#pragma once

#include <vector>

#include "absl/functional/any_invocable.h"
#include "engine/base/status.h"
#include "engine/base/tensor.h"
#include "engine/runtime/decoding.h"

namespace tessera {

class Decoder;
class Runner;

// Called exactly once.
template <typename Result>
using Callback = absl::AnyInvocable<void(absl::StatusOr<Result>)>;

// The inputs, or the outputs, of one item of a graph.
using Tensors = std::vector<HostTensor>;

// An admitted request's way to the device; the scheduler implements it. Calls return at once, and
// callbacks run on a worker thread, where they may call the job again. Results are in the order of
// the items. If an item fails, the request is cancelled or its deadline passes, the callback gets
// that status. Thread-safe.
class Job {
 public:
  virtual ~Job() = default;

  virtual void Forward(Runner& runner, std::vector<Tensors> items,
                       Callback<std::vector<Tensors>> done) = 0;
  virtual void Decode(Decoder& decoder, std::vector<DecodeRequest> requests,
                      Callback<std::vector<Decoded>> done) = 0;
};

}  // namespace tessera
