#include <algorithm>
#include <array>
#include <utility>

#include "engine/text/pattern.h"
#include "engine/text/steps.h"
#include "engine/text/unicode.h"

namespace tessera {
namespace {

// What becomes of a delimiter.
enum class Behavior : uint8_t {
  kRemoved,
  kIsolated,
  kMergedWithPrevious,
  kMergedWithNext,
  kContiguous
};

Behavior ReadBehavior(const Config& step) {
  constexpr std::array<std::string_view, 5> kNames = {"Removed", "Isolated", "MergedWithPrevious",
                                                      "MergedWithNext", "Contiguous"};
  const auto* name = std::ranges::find(kNames, step.String("behavior", "Isolated"));
  if (name != kNames.end()) return static_cast<Behavior>(name - kNames.begin());
  step.Refuse("behavior");
  return Behavior::kIsolated;
}

// Takes the delimiters of a piece and the gaps between them, in order, and joins them into pieces.
class Splitter {
 public:
  Splitter(TextPiece whole, Behavior behavior, PieceSink sink)
      : whole_(whole), behavior_(behavior), sink_(sink) {}

  absl::Status Add(size_t length, bool delimiter) {
    const bool joins =
        (behavior_ == Behavior::kContiguous && delimiter == after_delimiter_) ||
        (behavior_ == Behavior::kMergedWithPrevious && delimiter && !after_delimiter_) ||
        (behavior_ == Behavior::kMergedWithNext && !delimiter && after_delimiter_);
    if (!joins) TESSERA_RETURN_IF_ERROR(Flush());
    after_delimiter_ = delimiter;
    end_ += length;
    if (delimiter && behavior_ == Behavior::kRemoved) begin_ = end_;
    return absl::OkStatus();
  }

  absl::Status Flush() {
    const size_t begin = std::exchange(begin_, end_);
    if (begin == end_) return absl::OkStatus();
    return sink_({whole_.text.substr(begin, end_ - begin), whole_.starts_input && begin == 0});
  }

 private:
  TextPiece whole_;
  Behavior behavior_;
  PieceSink sink_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool after_delimiter_ = false;
};

template <typename IsDelimiter>
PreTokenizer SplitOnCharacters(IsDelimiter is_delimiter, Behavior behavior) {
  std::array<bool, 128> ascii{};
  for (char32_t character = 0; character < ascii.size(); ++character) {
    ascii[character] = is_delimiter(character);
  }
  return [=](TextPiece piece, PieceSink sink) {
    Splitter splitter(piece, behavior, sink);
    size_t done = 0;
    for (size_t position = 0; position < piece.text.size();) {
      const size_t start = position;
      const char32_t character = NextCharacter(piece.text, position);
      if (!(character < ascii.size() ? ascii[character] : is_delimiter(character))) continue;
      if (start > done) TESSERA_RETURN_IF_ERROR(splitter.Add(start - done, false));
      TESSERA_RETURN_IF_ERROR(splitter.Add(position - start, true));
      done = position;
    }
    if (done < piece.text.size()) {
      TESSERA_RETURN_IF_ERROR(splitter.Add(piece.text.size() - done, false));
    }
    return splitter.Flush();
  };
}

PreTokenizer SplitOnCharacter(const Config& step, std::string_view key, Behavior behavior) {
  const std::string text = step.String(key);
  if (CountCharacters(text) != 1) step.Refuse(key, "it must be one character");
  const char32_t delimiter = text.empty() ? 0 : FirstCharacter(text);
  return SplitOnCharacters([=](char32_t character) { return character == delimiter; }, behavior);
}

PreTokenizer SplitOnPattern(Pattern pattern, Behavior behavior, bool invert) {
  return [=, pattern = std::move(pattern)](TextPiece piece, PieceSink sink) {
    Splitter splitter(piece, behavior, sink);
    TESSERA_RETURN_IF_ERROR(pattern.Scan(piece.text, [&](std::string_view part, bool matched) {
      return splitter.Add(part.size(), matched != invert);
    }));
    return splitter.Flush();
  };
}

absl::Status AddPrefixSpace(TextPiece piece, PieceSink sink) {
  if (piece.text.starts_with(' ')) return sink(piece);
  return sink({Cat(" ", piece.text), piece.starts_input});
}

absl::Status SpellBytes(TextPiece piece, PieceSink sink) {
  std::string spelled;
  for (const uint8_t byte : piece.text) {
    if (byte > ' ' && byte <= '~') {
      spelled += static_cast<char>(byte);
    } else {
      AppendCharacter(ByteLevelCharacter(byte), spelled);
    }
  }
  return sink({spelled, piece.starts_input});
}

void AppendByteLevel(const Config& step, std::vector<PreTokenizer>& steps) {
  constexpr std::string_view kWords =
      R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  if (step.Bool("add_prefix_space", true)) steps.emplace_back(AddPrefixSpace);
  if (step.Bool("use_regex", true)) {
    steps.push_back(SplitOnPattern(Pattern::Regex(kWords).value(), Behavior::kIsolated, false));
  }
  steps.emplace_back(SpellBytes);
}

void AppendMetaspace(const Config& step, std::vector<PreTokenizer>& steps) {
  steps.emplace_back([space = step.String("replacement"), scheme = ReadPrependScheme(step)](
                         TextPiece piece, PieceSink sink) {
    const bool prepend =
        scheme == PrependScheme::kAlways || (scheme == PrependScheme::kFirst && piece.starts_input);
    std::string spelled;
    if (prepend && !piece.text.starts_with(' ') && !piece.text.starts_with(space)) spelled = space;
    for (const char byte : piece.text) {
      if (byte == ' ') {
        spelled += space;
      } else {
        spelled += byte;
      }
    }
    return sink({spelled, piece.starts_input});
  });
  PreTokenizer split = SplitOnCharacter(step, "replacement", Behavior::kMergedWithNext);
  if (step.Bool("split", true)) steps.push_back(std::move(split));
}

}  // namespace

PrependScheme ReadPrependScheme(const Config& step) {
  if (!step.Bool("add_prefix_space", true)) return PrependScheme::kNever;
  const std::string scheme = step.String("prepend_scheme", "always");
  if (scheme == "first") return PrependScheme::kFirst;
  if (scheme == "never") return PrependScheme::kNever;
  if (scheme != "always") step.Refuse("prepend_scheme");
  return PrependScheme::kAlways;
}

std::vector<PreTokenizer> ReadPreTokenizers(const Config& config) {
  std::vector<PreTokenizer> steps;
  for (const Config& step : FlattenSteps(config, "pretokenizers")) {
    const std::string type = step.String("type");
    if (type == "ByteLevel") {
      AppendByteLevel(step, steps);
    } else if (type == "Metaspace") {
      AppendMetaspace(step, steps);
    } else if (type == "BertPreTokenizer") {
      steps.push_back(SplitOnCharacters(IsWhitespace, Behavior::kRemoved));
      steps.push_back(SplitOnCharacters(IsPunctuation, Behavior::kIsolated));
    } else if (type == "Whitespace") {
      steps.push_back(SplitOnCharacters(IsWhitespace, Behavior::kRemoved));
      steps.push_back(SplitOnCharacters(IsWordCharacter, Behavior::kContiguous));
    } else if (type == "WhitespaceSplit") {
      steps.push_back(SplitOnCharacters(IsWhitespace, Behavior::kRemoved));
    } else if (type == "Punctuation") {
      steps.push_back(SplitOnCharacters(IsPunctuation, ReadBehavior(step)));
    } else if (type == "Digits") {
      const bool single = step.Bool("individual_digits", false);
      steps.push_back(
          SplitOnCharacters(IsNumeric, single ? Behavior::kIsolated : Behavior::kContiguous));
    } else if (type == "CharDelimiterSplit") {
      steps.push_back(SplitOnCharacter(step, "delimiter", Behavior::kRemoved));
    } else if (type == "Split") {
      steps.push_back(SplitOnPattern(Pattern::FromConfig(step), ReadBehavior(step),
                                     step.Bool("invert", false)));
    } else {
      step.Refuse("type");
    }
  }
  return steps;
}

}  // namespace tessera
