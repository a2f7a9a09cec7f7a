#include "engine/weights/pickle.h"

#include <map>

namespace tessera {
namespace {

using Kind = PickleNode::Kind;

constexpr int kMaxOperations = 4'000'000;  // A tensor takes about 30.

// Named as in Python's pickletools.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kShortBinUnicode = 0x8C,
  kBinUnicode8 = 0x8D,
  kBinBytes8 = 0x8E,
  kEmptySet = 0x8F,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjEx = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
};

const PickleNode& Nothing() {
  static const PickleNode nothing;
  return nothing;
}

// Pickle's stack machine. A step that lacks its operands clears `sound_` and does no harm.
class Unpickler {
 public:
  explicit Unpickler(ByteReader& in) : in_(in) {}

  absl::StatusOr<Pickle> Run() {
    for (int count = 0; pickle_.root == nullptr; ++count) {
      if (count == kMaxOperations) {
        return InvalidArgument("the pickle has more than ", kMaxOperations, " operations");
      }
      const uint64_t opcode = in_.Unsigned(1);
      const bool known = Step(static_cast<Opcode>(opcode));
      if (!in_.ok() || !sound_) return InvalidArgument("the pickle is damaged or cut short");
      if (!known) return InvalidArgument("unknown pickle opcode 0x", absl::Hex(opcode));
    }
    return std::move(pickle_);
  }

 private:
  bool Step(Opcode opcode) {
    using enum Opcode;
    // clang-format off
    switch (opcode) {
      case kProto: in_.Take(1); break;
      case kFrame: in_.Take(8); break;
      case kStop: pickle_.root = &Pop(); break;
      case kMark: marks_.push_back(stack_.size()); break;
      case kPop: case kBuild: Pop(); break;  // An object's attributes are of no use here.
      case kPopMark: PopMany(SinceMark()); break;

      case kNone: Push({}); break;
      case kBinFloat: in_.Take(8); Push({}); break;
      case kNewFalse: PushInt(0); break;
      case kNewTrue: PushInt(1); break;
      case kBinInt1: PushInt(in_.Unsigned(1)); break;
      case kBinInt2: PushInt(in_.Unsigned(2)); break;
      case kBinInt: PushSigned(4); break;
      case kLong1: PushSigned(in_.Unsigned(1)); break;
      case kShortBinBytes: case kShortBinString: case kShortBinUnicode: PushString(1); break;
      case kBinBytes: case kBinString: case kBinUnicode: PushString(4); break;
      case kBinBytes8: case kBinUnicode8: case kByteArray8: PushString(8); break;

      case kEmptyDict: Push({.kind = Kind::kDict}); break;
      case kEmptyTuple: case kEmptyList: case kEmptySet: PushSequence(0); break;
      case kTuple1: PushSequence(1); break;
      case kTuple2: PushSequence(2); break;
      case kTuple3: PushSequence(3); break;
      case kTuple: case kFrozenSet: PushSequence(SinceMark()); break;
      case kAppend: Extend(1); break;
      case kSetItem: Extend(2); break;
      case kAppends: case kSetItems: case kAddItems: Extend(SinceMark()); break;

      case kGlobal: Line(); Push({.kind = Kind::kGlobal, .text = Line()}); break;
      case kStackGlobal: Push({.kind = Kind::kGlobal, .text = PopMany(2)[1]->text}); break;
      case kReduce: case kNewObj: PushCall(2); break;
      case kNewObjEx: PushCall(3); break;
      case kBinPersId: Push({.kind = Kind::kPersistent, .arguments = &Pop()}); break;

      case kBinPut: Remember(in_.Unsigned(1)); break;
      case kLongBinPut: Remember(in_.Unsigned(4)); break;
      case kMemoize: Remember(memo_.size()); break;
      case kBinGet: Recall(in_.Unsigned(1)); break;
      case kLongBinGet: Recall(in_.Unsigned(4)); break;
      default: return false;
    }
    // clang-format on
    return true;
  }

  void Push(PickleNode node) { stack_.push_back(&pickle_.nodes.emplace_back(std::move(node))); }

  PickleNode& Top() {
    if (stack_.empty()) {
      sound_ = false;
      Push({});
    }
    return *stack_.back();
  }

  PickleNode& Pop() {
    PickleNode& top = Top();
    stack_.pop_back();
    return top;
  }

  std::vector<const PickleNode*> PopMany(size_t count) {
    std::vector<const PickleNode*> nodes(count);
    while (count > 0) nodes[--count] = &Pop();
    return nodes;
  }

  size_t SinceMark() {
    sound_ = !marks_.empty() && marks_.back() <= stack_.size();
    if (!sound_) return 0;
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  std::string_view Line() {
    const std::string_view line = in_.Take(in_.rest().find('\n'));
    in_.Take(1);
    return line;
  }

  void PushInt(int64_t number) { Push({.kind = Kind::kInt, .number = number}); }

  void PushSigned(int width) {
    if (width > 8) {
      in_.Take(width);
      Push({});
      return;
    }
    const int spare_bits = (64 - 8 * width) % 64;
    PushInt(static_cast<int64_t>(in_.Unsigned(width) << spare_bits) >> spare_bits);
  }

  void PushString(int width) {
    Push({.kind = Kind::kString, .text = in_.Take(in_.Unsigned(width))});
  }

  void PushSequence(size_t count) { Push({.kind = Kind::kSequence, .items = PopMany(count)}); }

  void PushCall(size_t operands) {
    const std::vector<const PickleNode*> call = PopMany(operands);
    Push({.kind = Kind::kCall, .text = call[0]->text, .arguments = call[1]});
  }

  void Extend(size_t count) {
    const std::vector<const PickleNode*> added = PopMany(count);
    std::vector<const PickleNode*>& items = Top().items;
    items.insert(items.end(), added.begin(), added.end());
  }

  void Remember(uint64_t key) { memo_[key] = &Top(); }

  void Recall(uint64_t key) {
    const auto found = memo_.find(key);
    sound_ = found != memo_.end();
    if (sound_) stack_.push_back(found->second);
  }

  ByteReader& in_;
  Pickle pickle_;
  std::vector<PickleNode*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, PickleNode*> memo_;
  bool sound_ = true;
};

}  // namespace

const PickleNode& PickleNode::item(size_t index) const {
  return index < items.size() ? *items[index] : Nothing();
}

const PickleNode& PickleNode::argument(size_t index) const {
  return arguments != nullptr ? arguments->item(index) : Nothing();
}

absl::StatusOr<Pickle> ReadPickle(ByteReader& in) { return Unpickler(in).Run(); }

}  // namespace tessera
