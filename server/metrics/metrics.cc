#include "server/metrics/metrics.h"

#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "prometheus/text_serializer.h"

namespace tessera {
namespace {

using prometheus::BuildCounter;
using prometheus::BuildGauge;
using prometheus::BuildHistogram;
using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;
using prometheus::Labels;
using Buckets = Histogram::BucketBoundaries;

const Buckets& SecondsBuckets() {
  static const Buckets buckets = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                  0.5,   1,      2.5,   5,    10,    30,   60,  300};
  return buckets;
}

Buckets Powers(double base, int count) {
  Buckets buckets = {1};
  while (buckets.size() < count) buckets.push_back(buckets.back() * base);
  return buckets;
}

Labels Of(std::string_view model) { return {{"model", std::string(model)}}; }

Labels With(Labels labels, const char* name, std::string_view value) {
  labels.emplace(name, value);
  return labels;
}

}  // namespace

struct Metrics::Families {
  template <typename Metric>
  Family<Metric>& Add(prometheus::detail::Builder<Metric> builder, const std::string& name,
                      const std::string& help) {
    return builder.Name("tessera_" + name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  Family<Counter>& requests = Add(BuildCounter(), "requests_total", "Calls that have ended.");
  Family<Counter>& tokens =
      Add(BuildCounter(), "tokens_total", "Tokens read and written by calls that succeeded.");
  Family<Counter>& drafted =
      Add(BuildCounter(), "draft_tokens_total", "Tokens that were guessed ahead and checked.");
  Family<Counter>& accepted =
      Add(BuildCounter(), "draft_tokens_accepted_total", "Guessed tokens that were right.");
  Family<Gauge>& waiting =
      Add(BuildGauge(), "requests_waiting", "Admitted calls that the device has not begun.");
  Family<Gauge>& running =
      Add(BuildGauge(), "requests_running", "Calls that the device has begun.");
  Family<Gauge>& kv_usage = Add(BuildGauge(), "kv_cache_usage_ratio",
                                "Share of the device's KV pool that live calls hold.");
  Family<Histogram>& duration =
      Add(BuildHistogram(), "request_duration_seconds", "From a call's arrival to its status.");
  Family<Histogram>& queue_duration = Add(BuildHistogram(), "queue_duration_seconds",
                                          "From admission until the device begins the call.");
  Family<Histogram>& first_token = Add(BuildHistogram(), "time_to_first_token_seconds",
                                       "From admission to the call's first token.");
  Family<Histogram>& next_token = Add(BuildHistogram(), "inter_token_latency_seconds",
                                      "From one token of a sequence to the next.");
  Family<Histogram>& batch_items =
      Add(BuildHistogram(), "batch_items", "Items in one run of a graph.");
  Family<Histogram>& batch_rows =
      Add(BuildHistogram(), "batch_rows", "Tokens, patches or pixels in one run of a graph.");
};

class Metrics::Observer final : public ModelObserver {
 public:
  Observer(Families& families, const Labels& model)
      : drafted_(families.drafted.Add(model)),
        accepted_(families.accepted.Add(model)),
        waiting_(families.waiting.Add(model)),
        running_(families.running.Add(model)),
        kv_usage_(families.kv_usage.Add(model)),
        queue_duration_(families.queue_duration.Add(model, SecondsBuckets())),
        first_token_(families.first_token.Add(model, SecondsBuckets())),
        next_token_(families.next_token.Add(model, SecondsBuckets())),
        batch_items_(families.batch_items.Add(model, Powers(2, 9))),
        batch_rows_(families.batch_rows.Add(model, Powers(4, 12))) {}

  void OnRequests(int waiting, int running) override {
    waiting_.Set(waiting);
    running_.Set(running);
  }
  void OnQueueDuration(absl::Duration waited) override {
    queue_duration_.Observe(absl::ToDoubleSeconds(waited));
  }
  void OnKvUsage(double ratio) override { kv_usage_.Set(ratio); }
  void OnFirstToken(absl::Duration since_admission) override {
    first_token_.Observe(absl::ToDoubleSeconds(since_admission));
  }
  void OnNextToken(absl::Duration since_previous) override {
    next_token_.Observe(absl::ToDoubleSeconds(since_previous));
  }
  void OnBatch(int items, int rows) override {
    batch_items_.Observe(items);
    batch_rows_.Observe(rows);
  }
  void OnDraft(int drafted, int accepted) override {
    drafted_.Increment(drafted);
    accepted_.Increment(accepted);
  }

 private:
  Counter& drafted_;
  Counter& accepted_;
  Gauge& waiting_;
  Gauge& running_;
  Gauge& kv_usage_;
  Histogram& queue_duration_;
  Histogram& first_token_;
  Histogram& next_token_;
  Histogram& batch_items_;
  Histogram& batch_rows_;
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {}
Metrics::~Metrics() = default;

std::unique_ptr<ModelObserver> Metrics::AddModel(std::string_view model, std::string_view task) {
  const Labels labels = With(Of(model), "task", task);
  families_->requests.Add(With(labels, "code", "OK"));
  families_->duration.Add(labels, SecondsBuckets());
  CountTokens(model, 0, 0);
  return std::make_unique<Observer>(*families_, Of(model));
}

void Metrics::CountCall(std::string_view model, std::string_view task, absl::StatusCode code,
                        absl::Duration duration) {
  const Labels labels = With(Of(model), "task", task);
  families_->requests.Add(With(labels, "code", absl::StatusCodeToString(code))).Increment();
  families_->duration.Add(labels, SecondsBuckets()).Observe(absl::ToDoubleSeconds(duration));
}

void Metrics::CountTokens(std::string_view model, int prompt, int completion) {
  families_->tokens.Add(With(Of(model), "kind", "prompt")).Increment(prompt);
  families_->tokens.Add(With(Of(model), "kind", "completion")).Increment(completion);
}

std::string Metrics::Text() const {
  return prometheus::TextSerializer().Serialize(families_->registry.Collect());
}

}  // namespace tessera
