// Reads Python's pickle format as plain data. Nothing is imported or called: a call becomes a node
// that records the name and the arguments.
#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "engine/base/status.h"
#include "engine/weights/byte_reader.h"

namespace tessera {

// Nodes may be shared and may form cycles. Their text points into the pickle's bytes.
struct PickleNode {
  enum class Kind : uint8_t {
    kOther,       // None, a float, a huge integer.
    kInt,         // `number`; also a bool.
    kString,      // `text`; also bytes.
    kSequence,    // A tuple, list or set of `items`.
    kDict,        // `items` are keys and values in turn.
    kGlobal,      // `text` is a class's or function's name, without its module.
    kCall,        // Of the global `text` on `arguments`; `items` are those set on the result.
    kPersistent,  // A reference to outside data, described by `arguments`.
  };

  // These give a kOther node when there is no such thing, so that they can be chained.
  const PickleNode& item(size_t index) const;
  const PickleNode& argument(size_t index) const;

  Kind kind = Kind::kOther;
  int64_t number = 0;
  std::string_view text;
  const PickleNode* arguments = nullptr;
  std::vector<const PickleNode*> items;
};

// Moving it keeps the nodes where they are.
struct Pickle {
  Pickle() = default;
  Pickle(Pickle&&) = default;
  Pickle& operator=(Pickle&&) = default;

  std::deque<PickleNode> nodes;
  const PickleNode* root = nullptr;
};

// Reads one pickle of protocol 2 to 5 and leaves `in` after it. Time and memory are bounded.
absl::StatusOr<Pickle> ReadPickle(ByteReader& in);

}  // namespace tessera
