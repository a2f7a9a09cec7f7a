// How a scheduler is set up, and what it reports.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "absl/time/time.h"

namespace tessera {

// Only differences between its readings matter. Called from any thread.
using Clock = std::function<absl::Time()>;
// Never jumps when the system's time is set.
absl::Time SteadyNow();

// Hears what happens to one model's requests. Calls come from any thread, some with the scheduler's
// lock held: they must be quick and must not call the scheduler.
class ModelObserver {
 public:
  virtual ~ModelObserver() = default;

  // A request waits from its admission until the device first works on it, then runs until its
  // last callback returns.
  virtual void OnRequests(int /*waiting*/, int /*running*/) {}
  virtual void OnQueueDuration(absl::Duration /*waited*/) {}
  // The share of the device's KV pool that this model's requests hold.
  virtual void OnKvUsage(double /*ratio*/) {}
  // Once per request that decodes.
  virtual void OnFirstToken(absl::Duration /*since_admission*/) {}
  virtual void OnNextToken(absl::Duration /*since_previous*/) {}
  // Once per run of a graph. The rows are those of its first input: tokens, patches or pixels.
  virtual void OnBatch(int /*items*/, int /*rows*/) {}
  // Once per sequence and step in which tokens were guessed.
  virtual void OnDraft(int /*drafted*/, int /*accepted*/) {}
};

struct QueueOptions {
  std::string name;  // For error messages.
  // Requests that may wait. No more than this plus `max_batch_items` are admitted in all.
  int max_queue = 1024;
  ModelObserver* observer = nullptr;  // Optional. Must outlive the queue.
};

struct SchedulerOptions {
  // False starts no thread: the owner calls Scheduler::Poll instead.
  bool threaded = true;
  // Threads that prepare requests at a time. One more only ever finishes them.
  int workers = 2;
  Clock clock = SteadyNow;

  // 0 takes half of the memory that the device has left when the pool is reserved.
  size_t kv_cache_bytes = 0;
  // How much of the pool may keep pages that no request holds, for later prompts. 0 turns the
  // prefix cache off. Unset, it is a sixteenth of the pool, but at least 256 MiB.
  std::optional<size_t> prefix_cache_bytes;
  // Guesses that a sequence may add to a step. 0 turns drafting off.
  int max_draft_tokens = 8;

  // Items in one batch, and sequences (beams counted singly) that one model decodes at a time.
  int max_batch_items = 256;
  // Token rows in one decoding step. A prompt is read in chunks of at most this many.
  int max_batch_tokens = 2048;
  // Batches are sized to take about this long, as far as their items can be divided.
  absl::Duration step_time = absl::Milliseconds(200);
  // A run pauses after this long, to let in other models' work and to notice cancellations.
  absl::Duration time_slice = absl::Milliseconds(10);
  // Memory that has not been used for this long is given back.
  absl::Duration idle_time = absl::Seconds(10);
};

}  // namespace tessera
