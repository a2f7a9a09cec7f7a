#include "engine/text/word_model.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "engine/text/byte_trie.h"
#include "engine/text/unicode.h"

namespace tessera {
namespace {

class WordLevel final : public WordModel {
 public:
  WordLevel(const Vocabulary& vocabulary, int32_t unknown)
      : vocabulary_(vocabulary), unknown_(unknown) {}

  absl::Status Encode(std::string_view word, std::vector<int32_t>& ids) const override {
    ids.push_back(vocabulary_.Find(word).value_or(unknown_));
    return absl::OkStatus();
  }

 private:
  const Vocabulary& vocabulary_;
  int32_t unknown_;
};

// Longest match first (Wu et al., 2016).
class WordPiece final : public WordModel {
 public:
  WordPiece(const Config& options, const Vocabulary& vocabulary, int32_t unknown)
      : max_characters_(options.Size("max_input_chars_per_word", 100)), unknown_(unknown) {
    const std::string prefix = options.String("continuing_subword_prefix", "##");
    for (int32_t id = 0; id < vocabulary.size(); ++id) {
      const std::string_view token = vocabulary.Token(id);
      starts_.Insert(token, id);
      if (token.starts_with(prefix)) continuations_.Insert(token.substr(prefix.size()), id);
    }
  }

  absl::Status Encode(std::string_view word, std::vector<int32_t>& ids) const override {
    const size_t size_before = ids.size();
    if (word.size() <= max_characters_ || CountCharacters(word) <= max_characters_) {
      for (const ByteTrie* trie = &starts_; !word.empty(); trie = &continuations_) {
        const ByteTrie::Match match = trie->LongestPrefix(word);
        if (match.length == 0) break;
        ids.push_back(match.value);
        word.remove_prefix(match.length);
      }
    }
    if (!word.empty()) {
      ids.resize(size_before);
      ids.push_back(unknown_);
    }
    return absl::OkStatus();
  }

 private:
  size_t max_characters_;
  int32_t unknown_;
  ByteTrie starts_;
  ByteTrie continuations_;
};

// The most probable cut, by the Viterbi algorithm (Kudo, 2018).
class Unigram final : public WordModel {
 public:
  Unigram(const Config& options, const Vocabulary& vocabulary, std::vector<double> scores,
          bool single_precision)
      : vocabulary_(vocabulary),
        scores_(std::move(scores)),
        single_precision_(single_precision),
        unknown_(options.Int("unk_id", -1)) {
    constexpr double kUnknownPenalty = 10;
    if (unknown_ < -1 || unknown_ >= vocabulary.size()) options.Refuse("unk_id");
    if (options.Bool("byte_fallback", false)) bytes_ = ByteTokens(vocabulary);
    if (!scores_.empty()) unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
    for (int32_t id = 0; id < vocabulary.size(); ++id) trie_.Insert(vocabulary.Token(id), id);
  }

  absl::Status Encode(std::string_view word, std::vector<int32_t>& ids) const override {
    Lattice best(1);
    size_t position = 0;
    size_t unknown_start = 0;  // Unknown characters in a row become one token.
    while (position < word.size()) {
      Search(word.substr(position), best);
      absl::InlinedVector<ByteTrie::Match, 32> path;
      for (size_t end = best.size() - 1; end > 0; end -= best[end].token.length) {
        path.push_back(best[end].token);
      }
      std::ranges::reverse(path);
      for (const auto [id, length] : path) {
        if (id != unknown_) {
          TESSERA_RETURN_IF_ERROR(
              AddUnknown(word.substr(unknown_start, position - unknown_start), ids));
          ids.push_back(id);
          unknown_start = position + length;
        }
        position += length;
      }
      best = {Node{best.back().score}};
    }
    return AddUnknown(word.substr(unknown_start), ids);
  }

 private:
  // The best way to reach a position.
  struct Node {
    double score = 0;
    ByteTrie::Match token;
  };
  using Lattice = absl::InlinedVector<Node, 48>;

  // Grows `best` up to the next position that no token spans, where the cut so far is final. That
  // keeps memory small on a huge word.
  void Search(std::string_view text, Lattice& best) const {
    size_t start = 0;
    const auto offer = [&](ByteTrie::Match token, double score) {
      const size_t end = start + token.length;
      while (best.size() <= end) best.emplace_back();
      score += best[start].score;
      if (single_precision_) score = static_cast<float>(score);
      if (best[end].token.length == 0 || score > best[end].score) best[end] = {score, token};
    };
    do {
      const int length = CharacterLength(text[start]);
      bool known = false;
      trie_.ForEachPrefix(text.substr(start), [&](ByteTrie::Match token) {
        offer(token, scores_[token.value]);
        known = known || token.length == length;
      });
      if (!known) offer({unknown_, length}, unknown_score_);
      start += length;
    } while (start + 1 < best.size());
  }

  absl::Status AddUnknown(std::string_view text, std::vector<int32_t>& ids) const {
    if (text.empty()) return absl::OkStatus();
    if (unknown_ < 0) return InvalidArgument("has a character that the vocabulary lacks");
    if (const std::optional<int32_t> id = vocabulary_.Find(text); id || !bytes_.CanSpell(text)) {
      ids.push_back(id.value_or(unknown_));
    } else {
      for (const char byte : text) ids.push_back(bytes_[byte]);
    }
    return absl::OkStatus();
  }

  const Vocabulary& vocabulary_;
  std::vector<double> scores_;
  bool single_precision_;
  int32_t unknown_;
  double unknown_score_ = 0;
  ByteTokens bytes_;
  ByteTrie trie_;
};

}  // namespace

std::unique_ptr<WordModel> MakeUnigram(const Config& options, const Vocabulary& vocabulary,
                                       std::vector<double> scores, bool single_precision) {
  return std::make_unique<Unigram>(options, vocabulary, std::move(scores), single_precision);
}

std::unique_ptr<WordModel> MakeWordPiece(const Config& options, const Vocabulary& vocabulary,
                                         int32_t unknown) {
  return std::make_unique<WordPiece>(options, vocabulary, unknown);
}

std::unique_ptr<WordModel> MakeWordLevel(const Vocabulary& vocabulary, int32_t unknown) {
  return std::make_unique<WordLevel>(vocabulary, unknown);
}

}  // namespace tessera
