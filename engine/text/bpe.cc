// Byte-pair encoding (Sennrich et al., 2016).
#include <algorithm>
#include <atomic>
#include <functional>

#include "absl/container/inlined_vector.h"
#include "engine/text/unicode.h"
#include "engine/text/word_model.h"

namespace tessera {
namespace {

class Bpe final : public WordModel {
 public:
  Bpe(const Config& options, const Vocabulary& vocabulary, std::span<const Merge> merges)
      : vocabulary_(vocabulary),
        prefix_(options.String("continuing_subword_prefix", "")),
        suffix_(options.String("end_of_word_suffix", "")),
        fuse_unknown_(options.Bool("fuse_unk", false)),
        ignore_merges_(options.Bool("ignore_merges", false)),
        unknown_(options.String("unk_token", "")),
        reachable_(vocabulary.size()) {
    if (options.Float("dropout", 0) != 0) options.Refuse("dropout");
    if (options.Bool("byte_fallback", false)) bytes_ = ByteTokens(vocabulary);
    rules_.reserve(merges.size());
    for (uint32_t rank = 0; const auto& [left, right] : merges) {
      const auto left_id = vocabulary.Find(left);
      const auto right_id = vocabulary.Find(right);
      const auto joined =
          vocabulary.Find(Cat(left, right.substr(std::min(prefix_.size(), right.size()))));
      if (!left_id || !right_id || !joined) {
        options.Refuse("merges", Cat("\"", left, " ", right, "\" is outside the vocabulary"));
        return;
      }
      rules_[Key(*left_id, *right_id)] = {rank++, *joined};
    }
  }

  absl::Status Encode(std::string_view word, std::vector<int32_t>& ids) const override {
    const std::optional<int32_t> whole = vocabulary_.Find(word);
    if (whole && (ignore_merges_ || reachable_[*whole].load(std::memory_order_relaxed))) {
      ids.push_back(*whole);
      return absl::OkStatus();
    }
    Symbols symbols;
    TESSERA_RETURN_IF_ERROR(Spell(word, symbols));
    ApplyMerges(symbols);
    for (int32_t i = 0; i < symbols.size(); i = symbols[i].next) ids.push_back(symbols[i].id);
    if (whole && !symbols.empty() && symbols[0].id == *whole && symbols[0].next == symbols.size()) {
      reachable_[*whole].store(true, std::memory_order_relaxed);
    }
    return absl::OkStatus();
  }

 private:
  struct Rule {
    uint32_t rank = 0;
    int32_t joined = 0;
  };

  // An element of a linked list.
  struct Symbol {
    int32_t id = 0;
    int32_t previous = 0;
    int32_t next = 0;
    const Rule* rule = nullptr;  // For joining it to the next.
  };
  using Symbols = absl::InlinedVector<Symbol, 32>;

  static uint64_t Key(uint64_t left, uint64_t right) { return left << 32 | right; }

  absl::Status Spell(std::string_view word, Symbols& symbols) const {
    const auto add = [&](int32_t id) {
      const auto index = static_cast<int32_t>(symbols.size());
      symbols.push_back({id, index - 1, index + 1});
    };
    std::optional<int32_t> unknown;  // Held back, so that it can absorb the next.
    std::string affixed;
    for (size_t start = 0, end = 0; start < word.size(); start = end) {
      end = start + CharacterLength(word[start]);
      std::string_view token = word.substr(start, end - start);
      if (!prefix_.empty() || !suffix_.empty()) {
        affixed = Cat(start > 0 ? prefix_ : "", token, end == word.size() ? suffix_ : "");
        token = affixed;
      }
      if (const std::optional<int32_t> id = vocabulary_.Find(token)) {
        if (unknown) add(*std::exchange(unknown, std::nullopt));
        add(*id);
      } else if (bytes_.CanSpell(token)) {
        for (const char byte : token) add(bytes_[byte]);
      } else if (!unknown_.empty()) {
        if (unknown && !fuse_unknown_) add(*unknown);
        unknown = vocabulary_.Find(unknown_);
        if (!unknown) return InvalidArgument("needs ", unknown_, ", which the vocabulary lacks");
      }
    }
    if (unknown) add(*unknown);
    return absl::OkStatus();
  }

  // Lowest rank first, then leftmost.
  void ApplyMerges(Symbols& symbols) const {
    absl::InlinedVector<uint64_t, 64> heap;  // Of rank and position.
    const auto offer = [&](int32_t position) {
      Symbol& symbol = symbols[position];
      symbol.rule = nullptr;
      if (symbol.next == symbols.size()) return;
      const auto entry = rules_.find(Key(symbol.id, symbols[symbol.next].id));
      if (entry == rules_.end()) return;
      symbol.rule = &entry->second;
      heap.push_back(Key(symbol.rule->rank, position));
      std::ranges::push_heap(heap, std::greater());
    };
    for (int32_t position = 0; position < symbols.size(); ++position) offer(position);
    while (!heap.empty()) {
      std::ranges::pop_heap(heap, std::greater());
      const uint64_t candidate = heap.back();
      heap.pop_back();
      const auto position = static_cast<int32_t>(candidate);
      Symbol& symbol = symbols[position];
      if (symbol.rule == nullptr || symbol.rule->rank != candidate >> 32) continue;  // Outdated.
      Symbol& absorbed = symbols[symbol.next];
      absorbed.rule = nullptr;
      symbol.id = symbol.rule->joined;
      symbol.next = absorbed.next;
      if (symbol.next < symbols.size()) symbols[symbol.next].previous = position;
      if (symbol.previous >= 0) offer(symbol.previous);
      offer(position);
    }
  }

  const Vocabulary& vocabulary_;
  std::string prefix_;
  std::string suffix_;
  bool fuse_unknown_;
  bool ignore_merges_;
  std::string unknown_;
  ByteTokens bytes_;
  absl::flat_hash_map<uint64_t, Rule> rules_;
  // By id, whether the merges are known to turn the token's text into that token. Most words are
  // such tokens, so this does the work of a cache with no lock and no eviction.
  mutable std::vector<std::atomic<bool>> reachable_;
};

}  // namespace

std::unique_ptr<WordModel> MakeBpe(const Config& options, const Vocabulary& vocabulary,
                                   std::span<const Merge> merges) {
  return std::make_unique<Bpe>(options, vocabulary, merges);
}

}  // namespace tessera
