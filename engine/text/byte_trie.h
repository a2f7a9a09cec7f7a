#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace tessera {

// Finds which of a set of strings a text starts with.
class ByteTrie {
 public:
  struct Match {
    int32_t value = -1;
    int32_t length = 0;  // 0 if nothing matched.
  };

  // `value` is not negative. It replaces that of an equal key. An empty key never matches.
  void Insert(std::string_view key, int32_t value) {
    int32_t node = 0;
    for (const char byte : key) {
      int32_t& child = node == 0 ? roots_[static_cast<uint8_t>(byte)] : edges_[Edge(node, byte)];
      if (child == 0) {
        child = static_cast<int32_t>(values_.size());
        values_.push_back(-1);
      }
      node = child;
    }
    values_[node] = value;
  }

  bool empty() const { return values_.size() == 1; }
  bool AnyStartsWith(char byte) const { return roots_[static_cast<uint8_t>(byte)] != 0; }

  // Shortest first. The text is not empty.
  template <typename Visit>
  void ForEachPrefix(std::string_view text, Visit visit) const {
    int32_t node = roots_[static_cast<uint8_t>(text[0])];
    for (int32_t length = 1; node != 0; ++length) {
      if (values_[node] >= 0) visit(Match{values_[node], length});
      if (length == text.size()) break;
      const auto edge = edges_.find(Edge(node, text[length]));
      node = edge == edges_.end() ? 0 : edge->second;
    }
  }

  Match LongestPrefix(std::string_view text) const {
    Match longest;
    ForEachPrefix(text, [&](Match match) { longest = match; });
    return longest;
  }

 private:
  static uint64_t Edge(uint64_t node, char byte) { return node << 8 | static_cast<uint8_t>(byte); }

  std::array<int32_t, 256> roots_{};
  absl::flat_hash_map<uint64_t, int32_t> edges_;
  std::vector<int32_t> values_ = {-1};  // By node. Node 0 is the root.
};

}  // namespace tessera
