// A job's call as the device's thread holds it. Not thread-safe.
#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "engine/runtime/job.h"
#include "server/scheduler/request_table.h"

namespace tessera {

// Ends when every item has a result, or at the first error.
template <typename Item, typename Result>
class Call {
 public:
  // `items` is not empty.
  Call(std::shared_ptr<Request> request, std::vector<Item> items,
       Callback<std::vector<Result>> done)
      : request_(std::move(request)),
        items_(std::move(items)),
        results_(items_.size()),
        unfinished_(items_.size()),
        done_(std::move(done)) {}

  // Only until the call has ended.
  Request& request() const { return *request_; }
  std::vector<Item>& items() { return items_; }
  bool ended() const { return done_ == nullptr; }

  // These do nothing once it has.
  void Finish(size_t index, Result result) {
    if (ended()) return;
    results_[index] = std::move(result);
    if (--unfinished_ == 0) std::exchange(done_, nullptr)(std::move(results_));
  }
  void Fail(const absl::Status& status) {
    if (!ended()) std::exchange(done_, nullptr)(status);
  }

 private:
  std::shared_ptr<Request> request_;
  std::vector<Item> items_;
  std::vector<Result> results_;
  size_t unfinished_;
  Callback<std::vector<Result>> done_;
};

// Names the item if its call has several.
inline absl::Status ItemError(const absl::Status& status, size_t index, size_t items) {
  return items > 1 ? WithContext(status, Cat("item ", index)) : status;
}

template <typename CallType>
struct ItemOf {
  std::shared_ptr<CallType> call;
  size_t index = 0;

  auto& item() const { return call->items()[index]; }
  void Fail(const absl::Status& status) const {
    call->Fail(ItemError(status, index, call->items().size()));
  }
};

// Hands out the items of its calls in turn, so that a small call does not wait for a large one.
template <typename CallType>
class CallQueue {
 public:
  void Add(std::shared_ptr<CallType> call) {
    calls_.push_back(call);
    turns_.push_back({std::move(call)});
  }

  // Fails the calls that are cancelled or late, and forgets those that have ended.
  void Sweep(absl::Time now) {
    const size_t forgotten = std::erase_if(calls_, [&](const std::shared_ptr<CallType>& call) {
      if (call->ended()) return true;
      if (const absl::Status reason = call->request().StopReason(now); !reason.ok()) {
        call->Fail(reason);
      }
      return call->ended();
    });
    if (forgotten == 0) return;
    std::erase_if(turns_, [](const ItemOf<CallType>& turn) { return turn.call->ended(); });
  }

  bool has_calls() const { return !calls_.empty(); }
  // The item whose turn it is, or null.
  const ItemOf<CallType>* next() const { return turns_.empty() ? nullptr : &turns_.front(); }
  ItemOf<CallType> Take() {
    ItemOf<CallType> taken = std::move(turns_.front());
    turns_.pop_front();
    if (taken.index + 1 < taken.call->items().size()) {
      turns_.push_back({taken.call, taken.index + 1});
    }
    return taken;
  }

 private:
  std::vector<std::shared_ptr<CallType>> calls_;
  std::deque<ItemOf<CallType>> turns_;
};

struct ForwardItem {
  Tensors inputs;
  double cost = 0;
  size_t value_bytes = 0;
};

using ForwardCall = Call<ForwardItem, Tensors>;
using DecodeCall = Call<DecodeRequest, Decoded>;

}  // namespace tessera
