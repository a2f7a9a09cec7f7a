#include "engine/runtime/prompt_lookup.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

namespace tessera {
namespace {

constexpr int kLongestNgram = 3;
constexpr int32_t kSeparator = -1;

// The chance of a right guess by class of match, until a text has a record of its own, and how many
// guesses that belief is worth.
constexpr std::array kUsualChances = {0.15, 0.3, 0.45, 0.6, 0.8, 0.9};
constexpr double kUsualWeight = 4;
constexpr float kRecordKept = 0.97F;
// Added to the price, so that a draft which would only just pay is left out.
constexpr double kMargin = 0.05;

// Matches of 1, 2, 3, 4 to 7, 8 to 15, and more.
int ClassOf(int matched) {
  return matched < 4 ? matched - 1 : std::bit_width<unsigned>(std::min(matched, 16));
}

}  // namespace

PromptLookup::PromptLookup(std::span<const int32_t> source, std::span<const int32_t> prompt) {
  for (const int32_t token : source) Append(token);
  Append(kSeparator);
  for (const int32_t token : prompt) Append(token);
}

void PromptLookup::Append(int32_t token) {
  matched_ = Guesses(token) ? matched_ + 1 : 0;
  ++next_;
  text_.push_back(token);
  const int size = std::ssize(text_);
  uint64_t hash = 0;
  for (int n = 1; n <= std::min(kLongestNgram, size); ++n) {
    hash = (hash + text_[size - n] + 2) * 0x9e3779b97f4a7c15;
    const int earlier = std::exchange(after_[hash], size);
    if (earlier > 0 && earlier < size && n > matched_) {
      next_ = earlier;
      matched_ = n;
    }
  }
}

double PromptLookup::Chance(int matched) const {
  const Record& record = records_[ClassOf(matched)];
  return (record.right + kUsualWeight * kUsualChances[ClassOf(matched)]) /
         (record.made + kUsualWeight);
}

void PromptLookup::Draft(std::span<const int32_t> output, const DraftTerms& terms,
                         std::vector<int32_t>& draft) {
  for (const int32_t token : output.subspan(std::exchange(output_length_, output.size()))) {
    if (matched_ > 0) {
      Record& record = records_[ClassOf(matched_)];
      record = {record.right * kRecordKept + (Guesses(token) ? 1.0F : 0.0F),
                record.made * kRecordKept + 1};
    }
    Append(token);
  }
  if (matched_ == 0) return;

  // A guess that runs into the end of the text goes on with itself, as a loop would.
  const std::span<const int32_t> period = std::span(text_).subspan(next_);
  const double price = terms.price + kMargin;
  double chance = 1;
  double tokens = 1;
  for (int i = 0; i < terms.most_tokens; ++i) {
    const int32_t token = period[i % period.size()];
    chance *= Chance(matched_ + i);
    const double time = 1 + i * price;
    if (token == kSeparator || token >= terms.vocabulary_size || chance / price <= tokens / time) {
      return;
    }
    draft.push_back(token);
    tokens += chance;
  }
}

}  // namespace tessera
