#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <utility>

#include "absl/strings/str_replace.h"
#include "engine/text/steps.h"
#include "engine/text/unicode.h"

namespace tessera {
namespace {

using Replacement = std::pair<std::string_view, std::string_view>;

constexpr std::array<Replacement, 10> kSpaceCleanUp = {{{" .", "."},
                                                        {" ?", "?"},
                                                        {" !", "!"},
                                                        {" ,", ","},
                                                        {" ' ", "'"},
                                                        {" n't", "n't"},
                                                        {" 'm", "'m"},
                                                        {" 's", "'s"},
                                                        {" 've", "'ve"},
                                                        {" 're", "'re"}}};

void ReplaceAll(std::string& text, std::string_view from, std::string_view to) {
  if (text.find(from) == std::string::npos) return;
  absl::StrReplaceAll({{AbslView(from), AbslView(to)}}, &text);
}

// Moves the finished characters of `bytes` to the result. U+FFFD stands for each broken sequence,
// or else for each of its bytes.
std::string TakeCharacters(std::string& bytes, bool flush, bool replace_each_byte) {
  std::string out;
  std::string_view rest = bytes;
  while (true) {
    const size_t valid = Utf8PrefixLength(rest);
    out += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty() || (!flush && IsUnfinishedCharacter(rest))) break;
    out += kReplacementCharacter;
    rest.remove_prefix(replace_each_byte ? 1 : BrokenSequenceLength(rest));
  }
  bytes.erase(0, bytes.size() - rest.size());
  return out;
}

DecoderStage ByteLevel() {
  return [bytes = std::string()](std::string& text, bool flush) mutable {
    const size_t held = bytes.size();
    for (size_t position = 0; position < text.size();) {
      const int byte = ByteLevelByte(NextCharacter(text, position));
      if (byte < 0) {  // An added token is spelled as it is.
        bytes.replace(held, std::string::npos, text);
        break;
      }
      bytes += static_cast<char>(byte);
    }
    text = TakeCharacters(bytes, flush, /*replace_each_byte=*/false);
  };
}

// The value of a token such as <0x0A>.
std::optional<char> FallbackByte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

// `tokenizers` discards a whole run of bytes if any of it is broken. Keeping the run's good
// characters lets a stream send them, and stop at them, without waiting for the run to end.
DecoderStage ByteFallback() {
  return [bytes = std::string()](std::string& text, bool flush) mutable {
    if (const std::optional<char> byte = FallbackByte(text)) {
      bytes += *byte;
      text = TakeCharacters(bytes, flush, /*replace_each_byte=*/true);
    } else if (!bytes.empty()) {
      text.insert(0, TakeCharacters(bytes, /*flush=*/true, /*replace_each_byte=*/true));
    }
  };
}

DecoderStage WordPiece(std::string prefix, bool clean_up) {
  return [=, prefix = std::move(prefix), first = true](std::string& text, bool flush) mutable {
    if (flush) return;
    if (!std::exchange(first, false)) {
      text = text.starts_with(prefix) ? text.substr(prefix.size()) : " " + text;
    }
    if (!clean_up) return;
    for (const auto& [from, to] : kSpaceCleanUp) ReplaceAll(text, from, to);
    ReplaceAll(text, " do not", " don't");
  };
}

DecoderStage Metaspace(std::string space, bool drop_first) {
  return [=, space = std::move(space)](std::string& text, bool flush) mutable {
    if (!flush) ReplaceAll(text, space, std::exchange(drop_first, false) ? "" : " ");
  };
}

// The suffix ends a word, and becomes a space once another token follows.
DecoderStage EndOfWord(std::string suffix) {
  return [suffix = std::move(suffix), owed = false](std::string& text, bool flush) mutable {
    if (flush) return;
    if (std::exchange(owed, text.ends_with(suffix))) text.insert(0, " ");
    if (owed) text.resize(text.size() - suffix.size());
    ReplaceAll(text, suffix, " ");
  };
}

DecoderStage JoinWithSpaces() {
  return [first = true](std::string& text, bool flush) mutable {
    if (!flush && !std::exchange(first, false)) text.insert(0, " ");
  };
}

// With `across_tokens`, holds back what may be the start of a match.
DecoderStage Replace(std::string_view from, std::string_view to, bool across_tokens) {
  return [from = std::string(from), to = std::string(to), across_tokens, held = std::string()](
             std::string& text, bool flush) mutable {
    if (!held.empty()) text.insert(0, std::exchange(held, {}));
    size_t done = 0;
    for (size_t at = 0; (at = text.find(from, done)) != std::string::npos; done = at + to.size()) {
      text.replace(at, from.size(), to);
    }
    if (flush || !across_tokens) return;
    while (!from.starts_with(std::string_view(text).substr(done))) ++done;
    held.assign(text, done);
    text.resize(done);
  };
}

DecoderStage Strip(const Config& step, bool across_tokens) {
  const std::string content = step.String("content");
  const int start = step.Int("start", 0);
  const int stop = step.Int("stop", 0);
  if (content.empty()) step.Refuse("content");
  return [=, left = start, held = std::string()](std::string& text, bool flush) mutable {
    if (!across_tokens) left = start;
    for (; left > 0 && text.starts_with(content); --left) text.erase(0, content.size());
    if (!text.empty()) left = 0;
    text.insert(0, std::exchange(held, {}));
    for (int i = 0; i < stop && text.ends_with(content); ++i) {
      text.resize(text.size() - content.size());
      if (across_tokens && !flush) held += content;
    }
  };
}

}  // namespace

std::vector<DecoderStage> ReadDecoder(const Config& config) {
  if (config.Keys().empty()) return {JoinWithSpaces()};
  std::vector<DecoderStage> steps;
  bool fused = false;  // Whether later steps see one long token.
  for (const Config& step : FlattenSteps(config, "decoders")) {
    const std::string type = step.String("type");
    const auto not_empty = [](const Config& object, std::string_view key) {
      std::string text = object.String(key);
      if (text.empty()) object.Refuse(key);
      return text;
    };
    if (type == "Fuse") {
      fused = true;
    } else if (type == "Strip") {
      steps.push_back(Strip(step, fused));
    } else if (type == "Replace") {
      const Config pattern = step.Child("pattern");
      if (pattern.Has("Regex")) pattern.Refuse("Regex");
      steps.push_back(Replace(not_empty(pattern, "String"), step.String("content"), fused));
    } else if (fused) {
      step.Refuse("type", "it follows a step that joins the tokens");
    } else if (type == "ByteLevel") {
      steps.push_back(ByteLevel());
      fused = true;
    } else if (type == "ByteFallback") {
      steps.push_back(ByteFallback());
    } else if (type == "WordPiece") {
      steps.push_back(WordPiece(step.String("prefix", "##"), step.Bool("cleanup", true)));
    } else if (type == "Metaspace") {
      steps.push_back(Metaspace(not_empty(step, "replacement"),
                                ReadPrependScheme(step) != PrependScheme::kNever));
    } else if (type == "BPEDecoder") {
      steps.push_back(EndOfWord(not_empty(step, "suffix")));
    } else {
      step.Refuse("type");
    }
  }
  return steps;
}

void AppendSpaceCleanUp(std::vector<DecoderStage>& steps) {
  for (const auto& [from, to] : kSpaceCleanUp) steps.push_back(Replace(from, to, true));
}

DecoderStage TrimStage() {
  return [started = false, held = std::string()](std::string& text, bool /*flush*/) mutable {
    if (!started) text.erase(0, text.size() - TrimLeft(text).size());
    const size_t kept = TrimRight(text).size();
    const std::string trailing = text.substr(kept);
    text.resize(kept);
    if (kept > 0) text.insert(0, std::exchange(held, {}));
    started = started || kept > 0;
    held += trailing;
  };
}

}  // namespace tessera
