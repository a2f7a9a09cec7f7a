#include "engine/runtime/search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <iterator>
#include <optional>
#include <tuple>
#include <utility>

#include "engine/runtime/logits.h"
#include "engine/runtime/scans.h"

namespace tessera {
namespace {

absl::Status EveryTokenIsBanned() {
  return InvalidArgument("the decoding options ban every token that could come next");
}

bool IsEnd(const DecodeOptions& options, int32_t token) {
  return std::ranges::find(options.eos_tokens, token) != options.eos_tokens.end();
}

// Why a sequence whose `length`-th new token is `token` ends there, if it does. An end token that
// the limit forces still means that the text was cut.
std::optional<FinishReason> Ending(const DecodeOptions& options, int32_t token, int length) {
  const bool at_limit = length >= options.max_new_tokens;
  if (at_limit && !options.forced_eos_tokens.empty()) return FinishReason::kLength;
  if (IsEnd(options, token)) return FinishReason::kStop;
  return at_limit ? std::optional(FinishReason::kLength) : std::nullopt;
}

float PenalizeLength(const DecodeOptions& options, float sum, int length) {
  return sum / static_cast<float>(std::pow(length, options.length_penalty));
}

class SinglePathSearch final : public Search {
 public:
  explicit SinglePathSearch(const DecodeRequest& request)
      : request_(request),
        options_(request.options),
        tokens_(request.prompt),
        length_(tokens_.size()) {}

  int branches() const override { return 1; }
  std::span<const int32_t> tokens(int /*branch*/) const override {
    return std::span(tokens_).first(length_);
  }

  void Draft(std::span<const int32_t> guesses) override {
    tokens_.insert(tokens_.end(), guesses.begin(), guesses.end());
    choices_.resize(1 + guesses.size());
  }

  void Score(int /*branch*/, int guesses, std::span<const float> logits) override {
    choices_[guesses] = Choose(std::span(tokens_).first(length_ + guesses), logits);
  }

  // What follows a wrong guess is never looked at, not even if it is an error.
  absl::StatusOr<std::span<const int>> Advance() override {
    static constexpr std::array kOnlyBranch = {0};
    for (const absl::StatusOr<Choice>& choice : choices_) {
      if (!choice.ok()) return choice.status();
      const bool guessed = length_ < tokens_.size() && tokens_[length_] == choice->token;
      if (!guessed) {
        tokens_.resize(length_);
        tokens_.push_back(choice->token);
      }
      if (!Take(*choice)) return std::span<const int>();
      if (!guessed) break;
    }
    choices_.resize(1);
    return std::span<const int>(kOnlyBranch);
  }

  Decoded TakeResult() override { return std::move(result_); }

 private:
  struct Choice {
    int32_t token;
    float logprob;
  };

  absl::StatusOr<Choice> Choose(std::span<const int32_t> before,
                                std::span<const float> logits) const {
    TESSERA_ASSIGN_OR_RETURN(const float largest, LargestLogit(logits));
    const std::span<const float> values =
        ApplyRules({logits}, options_, before, std::ssize(request_.prompt)).values;
    const float best = values.data() == logits.data() ? largest : Largest(values);
    if (!std::isfinite(best)) return EveryTokenIsBanned();
    const int32_t token = ChooseToken(values, best, options_, std::ssize(before));
    return Choice{token, options_.logprobs ? LogSoftmax(logits, largest)[token] : 0};
  }

  // Returns whether the search goes on.
  bool Take(const Choice& choice) {
    const auto [token, logprob] = choice;
    sum_ += logprob;
    const int generated = static_cast<int>(++length_ - request_.prompt.size());
    std::optional<FinishReason> ending = Ending(options_, token, generated);
    if (!IsEnd(options_, token)) {
      result_.tokens.push_back(token);
      if (options_.logprobs) result_.logprobs.push_back(logprob);
      if (request_.on_token && !request_.on_token(token, logprob)) ending = FinishReason::kStop;
    }
    if (!ending) return true;
    result_.finish_reason = *ending;
    if (options_.logprobs) result_.score = PenalizeLength(options_, sum_, generated);
    return false;
  }

  const DecodeRequest& request_;
  const DecodeOptions& options_;
  std::vector<int32_t> tokens_;  // The draft follows the first `length_`.
  size_t length_;
  std::vector<absl::StatusOr<Choice>> choices_ = decltype(choices_)(1);  // By guesses before them.
  float sum_ = 0;
  Decoded result_;
};

class BeamSearch final : public Search {
 public:
  explicit BeamSearch(const DecodeRequest& request)
      : request_(request), options_(request.options), beams_{{.tokens = request.prompt}} {}

  int branches() const override { return std::ssize(beams_); }
  std::span<const int32_t> tokens(int branch) const override { return beams_[branch].tokens; }

  void Score(int branch, int /*guesses*/, std::span<const float> logits) override {
    Beam& beam = beams_[branch];
    const absl::StatusOr<float> largest = LargestLogit(logits);
    beam.status = largest.status();
    if (!largest.ok()) return;
    const Scores logprobs = LogSoftmax(logits, *largest);
    Scores scores = ApplyRules(logprobs, options_, beam.tokens, std::ssize(request_.prompt));
    // Enough for every next beam to come from this one, whichever of them are end tokens.
    const std::vector<int32_t> best =
        BestTokens(scores.values, options_.beam_size + std::ssize(options_.eos_tokens));
    if (options_.renormalize_logits && !best.empty()) {
      scores = LogSoftmax(scores.values, scores.values[best[0]]);
    }
    beam.candidates.clear();
    for (const int32_t token : best) {
      beam.candidates.push_back({branch, token, logprobs[token], scores[token] + beam.sum});
    }
  }

  absl::StatusOr<std::span<const int>> Advance() override {
    ++length_;
    std::vector<Candidate> ranked;
    for (const Beam& beam : beams_) {
      TESSERA_RETURN_IF_ERROR(beam.status);
      ranked.insert(ranked.end(), beam.candidates.begin(), beam.candidates.end());
    }
    std::ranges::sort(ranked, {},
                      [](const Candidate& c) { return std::tuple(-c.sum, c.parent, c.token); });

    std::vector<Beam> next;
    parents_.clear();
    for (int rank = 0; rank < std::ssize(ranked) && std::ssize(next) < options_.beam_size; ++rank) {
      const Candidate& candidate = ranked[rank];
      if (const std::optional<FinishReason> ending = Ending(options_, candidate.token, length_)) {
        if (rank < options_.beam_size) Finish(candidate, *ending);
      } else {
        next.push_back(Extend(candidate));
        parents_.push_back(candidate.parent);
      }
    }
    beams_ = std::move(next);
    if (!beams_.empty() && !IsSettled()) return std::span<const int>(parents_);
    if (finished_.empty()) return EveryTokenIsBanned();
    Report();
    return std::span<const int>();
  }

  Decoded TakeResult() override { return std::move(best_); }

 private:
  struct Candidate {
    int parent;
    int32_t token;
    float logprob;
    float sum;
  };

  struct Beam {
    std::vector<int32_t> tokens;
    std::vector<float> logprobs;  // Of the new tokens.
    float sum = 0;
    absl::Status status;
    std::vector<Candidate> candidates;
  };

  Beam Extend(const Candidate& candidate) const {
    const Beam& parent = beams_[candidate.parent];
    Beam beam{.tokens = parent.tokens, .logprobs = parent.logprobs, .sum = candidate.sum};
    if (!IsEnd(options_, candidate.token)) {
      beam.tokens.push_back(candidate.token);
      beam.logprobs.push_back(candidate.logprob);
    }
    return beam;
  }

  void Finish(const Candidate& candidate, FinishReason reason) {
    const float score = PenalizeLength(options_, candidate.sum, length_);
    if (finished_.empty() || score > best_.score) {
      Beam beam = Extend(candidate);
      best_ = {.tokens = {beam.tokens.begin() + std::ssize(request_.prompt), beam.tokens.end()},
               .logprobs = std::move(beam.logprobs),
               .score = score,
               .finish_reason = reason};
    }
    finished_.insert(std::ranges::upper_bound(finished_, score, std::greater()), score);
    if (std::ssize(finished_) > options_.beam_size) finished_.pop_back();
  }

  bool IsSettled() const {
    if (finished_.empty()) return false;
    const float leader = beams_[0].sum;
    const bool longer_is_better = options_.length_penalty > 0;
    // Sums only fall, so nothing can beat the best hypothesis now. transformers may go on, but
    // only to find the runners-up.
    const int best_length = longer_is_better ? options_.max_new_tokens : length_;
    if (PenalizeLength(options_, leader, best_length) < best_.score) return true;

    if (std::ssize(finished_) < options_.beam_size) return false;
    using enum DecodeOptions::EarlyStopping;
    if (options_.early_stopping == kWhenFull) return true;
    const int assumed_length = options_.early_stopping == kNever ? best_length : length_;
    return PenalizeLength(options_, leader, assumed_length) <= finished_.back();
  }

  void Report() {
    for (size_t i = 0; request_.on_token && i < best_.tokens.size(); ++i) {
      if (request_.on_token(best_.tokens[i], best_.logprobs[i])) continue;
      best_.tokens.resize(i + 1);
      best_.logprobs.resize(i + 1);
      best_.finish_reason = FinishReason::kStop;
    }
    if (!options_.logprobs) best_.logprobs.clear();
  }

  const DecodeRequest& request_;
  const DecodeOptions& options_;
  std::vector<Beam> beams_;  // Best first.
  std::vector<int> parents_;
  int length_ = 0;               // Their new tokens.
  std::vector<float> finished_;  // The scores of the best hypotheses that have ended, best first.
  Decoded best_;
};

}  // namespace

std::unique_ptr<Search> MakeSinglePathSearch(const DecodeRequest& request) {
  return std::make_unique<SinglePathSearch>(request);
}

std::unique_ptr<Search> MakeBeamSearch(const DecodeRequest& request) {
  return std::make_unique<BeamSearch>(request);
}

}  // namespace tessera
