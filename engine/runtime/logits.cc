#include "engine/runtime/logits.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <numeric>

#include "engine/runtime/scans.h"

namespace tessera {
namespace {

constexpr float kBanned = -std::numeric_limits<float>::infinity();

// A copy of a row that is made only when something changes.
class EditedScores {
 public:
  explicit EditedScores(const Scores& original) : original_(original) {}

  void Set(int32_t token, float score) { Copy()[token] = score; }
  void Ban(int32_t token) { Set(token, kBanned); }
  void Force(std::span<const int32_t> tokens) {
    std::ranges::fill(Copy(), kBanned);
    for (const int32_t token : tokens) Set(token, 0);
  }
  Scores result() const { return copy_.empty() ? original_ : Scores{copy_}; }

 private:
  std::span<float> Copy() {
    thread_local std::vector<float> storage;
    if (copy_.empty()) {
      copy_ = SubtractTwice(original_.values, original_.shift, original_.log_sum, storage);
    }
    return copy_;
  }

  Scores original_;
  std::span<float> copy_;
};

// Whether `tokens` ends with all of `phrase` but its last token.
bool LeadsUpTo(std::span<const int32_t> tokens, std::span<const int32_t> phrase) {
  const size_t lead = phrase.size() - 1;
  return lead <= tokens.size() && std::equal(phrase.rbegin() + 1, phrase.rend(), tokens.rbegin());
}

struct IsBetter {
  std::span<const float> values;

  bool operator()(int32_t a, int32_t b) const {
    return values[a] > values[b] || (values[a] == values[b] && a < b);
  }
};

// The same tokens as BestTokens, with the worst last and the others in no order.
std::vector<int32_t> SelectBest(std::span<const float> values, int count) {
  std::vector<int32_t> best;
  best.reserve(2 * count);
  const auto prune = [&] {
    const auto last = best.begin() + std::min<ptrdiff_t>(count, std::ssize(best)) - 1;
    std::ranges::nth_element(best, last, IsBetter{values});
    best.erase(last + 1, best.end());
  };
  float threshold = kBanned;
  for (int token = FindAbove(values, 0, threshold); token < std::ssize(values);
       token = FindAbove(values, token + 1, threshold)) {
    best.push_back(token);
    if (std::ssize(best) < 2 * count) continue;
    prune();
    threshold = values[best.back()];
  }
  if (!best.empty()) prune();
  return best;
}

// SplitMix64's output function (Steele et al., 2014).
uint64_t Mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

double UniformBelowOne(uint64_t key) { return static_cast<double>(Mix(key) >> 11) * 0x1p-53; }

// The index at which the running sum of the weights above `floor` passes `target`, which is left
// with the remainder. If rounding leaves the sum short, the last such index.
int Locate(std::span<const float> weights, float floor, double& target) {
  int found = 0;
  for (int i = 0; i < std::ssize(weights); ++i) {
    if (weights[i] <= floor) continue;
    found = i;
    if (target < weights[i]) break;
    target -= weights[i];
  }
  return found;
}

// The tokens whose weight is above a floor.
class Urn {
 public:
  Urn(std::span<const float> weights, std::vector<float>& storage)
      : weights_(weights), storage_(storage) {
    KeepAbove(0);
  }

  double mass() const { return mass_; }

  void KeepAbove(float floor) {
    floor_ = floor;
    blocks_ = BlockSumsAbove(weights_, floor, storage_);
    mass_ = std::accumulate(blocks_.begin(), blocks_.end(), 0.0);
  }

  int32_t Draw(double uniform) const {
    double target = uniform * mass_;
    const int first = Locate(blocks_, 0, target) * kScanBlock;
    const size_t size = std::min<size_t>(kScanBlock, weights_.size() - first);
    return first + Locate(weights_.subspan(first, size), floor_, target);
  }

 private:
  std::span<const float> weights_;
  std::vector<float>& storage_;
  std::span<const float> blocks_;
  float floor_ = 0;
  double mass_ = 0;
};

int32_t Sample(std::span<const float> values, float largest, const DecodeOptions& options,
               int position) {
  thread_local std::vector<float> weight_storage;
  thread_local std::vector<float> block_storage;
  const bool has_top_k = options.top_k > 0 && options.top_k < std::ssize(values);
  const float lowest = has_top_k ? values[SelectBest(values, options.top_k).back()] : kBanned;
  const float scale = std::min(1 / options.temperature, std::numeric_limits<float>::max());
  const std::span<const float> weights =
      Exponentials(values, largest, scale, lowest, weight_storage);

  Urn urn(weights, block_storage);
  const double nucleus = options.top_p * urn.mass();
  // The best token's weight is 1.
  if (options.min_p > 0) urn.KeepAbove(std::nextafter(options.min_p, 0.0F));

  // top_p by rejection, which needs no sorting. A token is in the nucleus if the better ones do not
  // fill it. If they do, no worse token is in it either, so the next draw is among the better ones.
  for (uint64_t key = Mix(Mix(options.seed) + position);; ++key) {
    const int32_t token = urn.Draw(UniformBelowOne(key));
    if (options.top_p >= 1) return token;
    urn.KeepAbove(weights[token]);
    if (urn.mass() == 0 || urn.mass() < nucleus) return token;
  }
}

}  // namespace

absl::StatusOr<float> LargestLogit(std::span<const float> logits) {
  const float largest = Largest(logits);
  if (!std::isfinite(largest)) {
    return absl::InternalError("the model produced a logit that is NaN or infinite");
  }
  return largest;
}

Scores LogSoftmax(std::span<const float> values, float largest) {
  return {values, largest, static_cast<float>(std::log(SumOfExponentials(values, largest)))};
}

Scores ApplyRules(const Scores& scores, const DecodeOptions& options,
                  std::span<const int32_t> tokens, int prompt_length) {
  EditedScores edited(scores);
  const int generated = static_cast<int>(tokens.size()) - prompt_length;

  if (const float penalty = options.repetition_penalty; penalty != 1) {
    for (const int32_t token : tokens) {
      const float score = scores[token];
      const float penalized = score < 0 ? score * penalty : score / penalty;
      edited.Set(token, std::min(penalized, std::numeric_limits<float>::max()));
    }
  }
  if (const size_t size = options.no_repeat_ngram_size; size > 0) {
    for (size_t first = 0; first + size <= tokens.size(); ++first) {
      const std::span<const int32_t> ngram = tokens.subspan(first, size);
      if (LeadsUpTo(tokens, ngram)) edited.Ban(ngram.back());
    }
  }
  for (const std::vector<int32_t>& word : options.bad_words) {
    const bool is_end = word.size() == 1 && std::ranges::count(options.eos_tokens, word[0]) > 0;
    if (!is_end && LeadsUpTo(tokens, word)) edited.Ban(word.back());
  }
  if (generated < options.min_new_tokens) {
    for (const int32_t token : options.eos_tokens) edited.Ban(token);
  }
  if (options.forced_bos_token && tokens.size() == 1) edited.Force({&*options.forced_bos_token, 1});
  if (!options.forced_eos_tokens.empty() && generated + 1 == options.max_new_tokens) {
    edited.Force(options.forced_eos_tokens);
  }
  for (const int32_t token : options.suppress_tokens) edited.Ban(token);
  return edited.result();
}

std::vector<int32_t> BestTokens(std::span<const float> values, int count) {
  std::vector<int32_t> best = SelectBest(values, count);
  std::ranges::sort(best, IsBetter{values});
  return best;
}

int32_t ChooseToken(std::span<const float> values, float largest, const DecodeOptions& options,
                    int position) {
  if (options.temperature > 0) return Sample(values, largest, options, position);
  return FindAbove(values, 0, std::nextafter(largest, kBanned));
}

}  // namespace tessera
