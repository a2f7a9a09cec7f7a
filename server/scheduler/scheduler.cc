#include "server/scheduler/scheduler.h"

#include <chrono>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/call_once.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "engine/runtime/decoder.h"
#include "engine/runtime/runner.h"
#include "server/scheduler/dispatcher.h"
#include "server/scheduler/request_table.h"

namespace tessera {

absl::Time SteadyNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

// What the scheduler shares with its jobs, which may outlive it.
struct Scheduler::State {
  class JobImpl;
  using Errand = absl::AnyInvocable<void()>;

  State(Backend& backend, SchedulerOptions given)
      : options(std::move(given)), table(options), dispatcher(backend, options) {}

  // Hands `errand` to whoever drives the device, unless the device's thread has stopped.
  bool Post(Errand errand) {
    const absl::MutexLock lock(&mutex);
    if (!stopping) inbox.push_back(std::move(errand));
    return !stopping;
  }

  bool Turn() {
    std::vector<Errand> errands;
    {
      const absl::MutexLock lock(&mutex);
      errands.swap(inbox);
    }
    for (Errand& errand : errands) errand();
    const bool worked = dispatcher.Step() || !errands.empty() || !completions.empty();
    for (Errand& completion : std::exchange(completions, {})) completion();
    return worked;
  }

  void DriveDevice() {
    const auto is_needed = [&] { return stopping || !inbox.empty(); };
    while (true) {
      if (Turn()) continue;
      const absl::Duration until_trim = dispatcher.next_trim() - options.clock();
      const absl::MutexLock lock(&mutex);
      mutex.AwaitWithTimeout(absl::Condition(&is_needed), until_trim);
      if (stopping && inbox.empty()) return;
    }
  }

  bool Poll() {
    bool worked = false;
    while (table.RunTask(/*wait=*/false)) worked = true;
    return Turn() || worked;
  }

  void Drain(ModelQueue* queue, const absl::Status& reason) {
    table.Close(queue, reason);
    while (!options.threaded && !table.IsEmpty(queue)) Poll();
    table.AwaitEmpty(queue);
  }

  const SchedulerOptions options;
  RequestTable table;

  // For whoever drives the device. Results wait in `completions` until the step is over, so that
  // the metrics are up to date by the time a caller has its answer.
  Dispatcher dispatcher;
  std::vector<Errand> completions;

  absl::Mutex mutex;
  std::vector<Errand> inbox ABSL_GUARDED_BY(mutex);
  bool stopping ABSL_GUARDED_BY(mutex) = false;

  std::vector<std::thread> threads;
  absl::once_flag shut_down;
};

class Scheduler::State::JobImpl final : public ScheduledJob {
 public:
  JobImpl(std::shared_ptr<State> state, std::shared_ptr<Request> request)
      : state_(std::move(state)), request_(std::move(request)) {}
  ~JobImpl() override { state_->table.Abandon(*request_); }

  void Start(absl::AnyInvocable<void(absl::Status)> task) override {
    state_->table.Prepare(request_, std::move(task));
  }

  void Cancel(absl::Status reason) override { state_->table.Stop(*request_, reason); }

  void Forward(Runner& runner, std::vector<Tensors> items,
               Callback<std::vector<Tensors>> done) override {
    absl::Status status;
    size_t bytes = 0;
    std::vector<ForwardItem> priced;
    for (size_t i = 0; i < items.size() && status.ok(); ++i) {
      const std::vector<InputRows> inputs = AsInputRows(items[i]);
      if (status = runner.Check(inputs); !status.ok()) status = ItemError(status, i, items.size());
      for (const HostTensor& tensor : items[i]) bytes += tensor.size() * SizeOf(tensor.type());
      priced.push_back(
          {std::move(items[i]), runner.Cost(inputs), runner.LargestValueBytes(inputs)});
    }
    Submit(runner, std::move(priced), bytes, status, std::move(done));
  }

  void Decode(Decoder& decoder, std::vector<DecodeRequest> requests,
              Callback<std::vector<Decoded>> done) override {
    absl::Status status;
    size_t bytes = 0;
    for (size_t i = 0; i < requests.size() && status.ok(); ++i) {
      status = decoder.Check(requests[i]);
      if (!status.ok()) status = ItemError(status, i, requests.size());
      bytes += sizeof(DecodeRequest) +
               (requests[i].source.size() + requests[i].prompt.size()) * sizeof(int32_t);
    }
    Submit(decoder, std::move(requests), bytes, status, std::move(done));
  }

 private:
  template <typename Target, typename Item, typename Result>
  void Submit(Target& target, std::vector<Item> items, size_t bytes, const absl::Status& checked,
              Callback<std::vector<Result>> done) {
    using Outcome = absl::StatusOr<std::vector<Result>>;
    State* state = state_.get();
    const absl::StatusOr<const QueueOptions*> model = state->table.OpenCall(*request_, bytes);
    if (!model.ok()) {
      done(model.status());
      return;
    }
    auto hand_to_worker = [state, request = request_, bytes,
                           done = std::move(done)](Outcome outcome) mutable {
      state->table.FinishCall(std::move(request), bytes,
                              [done = std::move(done), outcome = std::move(outcome)]() mutable {
                                done(std::move(outcome));
                              });
    };
    if (!checked.ok() || items.empty()) {
      hand_to_worker(checked.ok() ? Outcome(std::vector<Result>()) : Outcome(checked));
      return;
    }
    auto call = std::make_shared<Call<Item, Result>>(
        request_, std::move(items),
        [state, next = std::move(hand_to_worker)](Outcome outcome) mutable {
          state->completions.emplace_back(
              [next = std::move(next), outcome = std::move(outcome)]() mutable {
                next(std::move(outcome));
              });
        });
    // The open call keeps the scheduler from stopping.
    TESSERA_CHECK(state->Post([state, model = *model, &target, call = std::move(call)]() mutable {
      state->dispatcher.Add(*model, target, std::move(call));
    }));
  }

  std::shared_ptr<State> state_;
  std::shared_ptr<Request> request_;
};

Scheduler::Scheduler(Backend& backend, SchedulerOptions options)
    : state_(std::make_shared<State>(backend, std::move(options))) {
  State* state = state_.get();
  TESSERA_CHECK(state->options.workers > 0 && state->options.max_batch_items > 0);
  if (!state->options.threaded) return;
  state->threads.emplace_back([state] { state->DriveDevice(); });
  for (int i = 0; i <= state->options.workers; ++i) {
    state->threads.emplace_back([state] {
      while (state->table.RunTask(/*wait=*/true)) {
      }
    });
  }
}

Scheduler::~Scheduler() { Shutdown(); }

ModelQueue& Scheduler::AddModel(QueueOptions options) {
  return state_->table.AddQueue(std::move(options));
}

void Scheduler::RemoveModel(ModelQueue& queue) {
  state_->Drain(&queue, absl::UnavailableError(Cat("model ", queue.options.name, " was unloaded")));
  RunOnDevice([&] { state_->dispatcher.Forget(&queue.options); });
  state_->table.RemoveQueue(queue);
}

absl::StatusOr<std::shared_ptr<ScheduledJob>> Scheduler::Admit(ModelQueue& queue,
                                                               absl::Duration timeout) {
  TESSERA_ASSIGN_OR_RETURN(std::shared_ptr<Request> request, state_->table.Admit(queue, timeout));
  return std::make_shared<State::JobImpl>(state_, std::move(request));
}

void Scheduler::RunOnDevice(absl::FunctionRef<void()> function) {
  absl::Notification done;
  const auto errand = [&] {
    function();
    done.Notify();
  };
  if (!state_->options.threaded || !state_->Post(errand)) errand();
  done.WaitForNotification();
}

absl::StatusOr<size_t> Scheduler::ReserveKvCache() {
  absl::StatusOr<KvArbiter*> arbiter;
  RunOnDevice([&] { arbiter = state_->dispatcher.Arbiter(); });
  if (!arbiter.ok()) return arbiter.status();
  return (*arbiter)->pool().size();
}

void Scheduler::Shutdown() {
  absl::call_once(state_->shut_down, [&] {
    state_->Drain(nullptr, absl::UnavailableError("the server is shutting down"));
    RunOnDevice([&] { state_->dispatcher.Forget(nullptr); });
    state_->table.DismissWorkers();
    {
      const absl::MutexLock lock(&state_->mutex);
      state_->stopping = true;
    }
    for (std::thread& thread : state_->threads) thread.join();
  });
}

bool Scheduler::Poll() {
  TESSERA_CHECK(!state_->options.threaded);
  return state_->Poll();
}

}  // namespace tessera
