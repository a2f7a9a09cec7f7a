// The files of torch.save: a pickle in which each tensor is a view of a storage, and the storages'
// bytes. Since PyTorch 1.6 these are members of a zip archive; before, they followed one another.
#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/str_join.h"
#include "engine/weights/formats.h"
#include "engine/weights/pickle.h"
#include "engine/weights/zip.h"

namespace tessera {
namespace {

using Kind = PickleNode::Kind;
using Storages = std::map<std::string_view, std::string_view>;  // Bytes by key.

// A pickle can refer to one value any number of times, so what is read from each is bounded.
constexpr size_t kMaxNameBytes = 512;
constexpr size_t kMaxRank = 16;
constexpr size_t kMaxEntries = 200'000;

struct StorageClass {
  std::string_view name;
  int element_bytes;
  StoredType type = StoredType::kOther;
};

constexpr auto kStorageClasses = std::to_array<StorageClass>({
    {"DoubleStorage", 8, StoredType::kFloat64},
    {"FloatStorage", 4, StoredType::kFloat32},
    {"HalfStorage", 2, StoredType::kFloat16},
    {"BFloat16Storage", 2, StoredType::kBfloat16},
    {"ComplexDoubleStorage", 16},
    {"ComplexFloatStorage", 8},
    {"LongStorage", 8},
    {"IntStorage", 4},
    {"QInt32Storage", 4},
    {"ShortStorage", 2},
});

// A storage is referred to as ("storage", class, key, device, elements).
StorageClass ClassOf(const PickleNode& storage) {
  const std::string_view name = storage.argument(1).text.substr(0, kMaxNameBytes);
  const auto* found = std::ranges::find(kStorageClasses, name, &StorageClass::name);
  return found != kStorageClasses.end() ? *found : StorageClass{name, 1};
}

std::string_view KeyOf(const PickleNode& storage) {
  return storage.argument(2).text.substr(0, kMaxNameBytes);
}

// The entries of a dict or an OrderedDict that have names for keys.
absl::StatusOr<std::map<std::string_view, const PickleNode*>> Entries(const PickleNode& dict) {
  std::vector<const PickleNode*> items = dict.items;
  if (dict.text == "OrderedDict") {  // Python 2 passed the pairs to the constructor.
    for (const PickleNode* pair : dict.argument(0).items) {
      items.insert(items.end(), {&pair->item(0), &pair->item(1)});
    }
  }
  if (items.size() > 2 * kMaxEntries) {
    return InvalidArgument("a dict has more than ", kMaxEntries, " entries");
  }
  std::map<std::string_view, const PickleNode*> entries;
  for (size_t i = 0; dict.kind != Kind::kSequence && i + 1 < items.size(); i += 2) {
    const PickleNode& key = *items[i];
    if (key.kind == Kind::kString && key.text.size() <= kMaxNameBytes) {
      entries[key.text] = items[i + 1];
    }
  }
  return entries;
}

bool IsTensor(const PickleNode& node) {
  return node.kind == Kind::kCall && node.text.starts_with("_rebuild_");
}

// Training scripts save the weights under one of a few keys, beside the optimiser's state.
absl::StatusOr<std::map<std::string_view, const PickleNode*>> StateDict(const PickleNode& node,
                                                                        int depth_left = 3) {
  TESSERA_ASSIGN_OR_RETURN(auto entries, Entries(node));
  for (const char* key : {"state_dict", "model_state_dict", "model", "module"}) {
    const auto inner = entries.find(key);
    if (depth_left > 0 && inner != entries.end() && !inner->second->items.empty()) {
      return StateDict(*inner->second, depth_left - 1);
    }
  }
  std::erase_if(entries, [](const auto& entry) { return !IsTensor(*entry.second); });
  return entries;
}

// Where a tensor's elements lie in its storage.
struct View {
  int64_t offset = 0;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;

  // From the arguments (storage, offset, shape, strides, ...).
  static std::optional<View> Of(const PickleNode& call) {
    const auto is_index = [](const PickleNode& n) { return n.kind == Kind::kInt && n.number >= 0; };
    const PickleNode& sides = call.argument(2);
    if (!is_index(call.argument(1)) || sides.items.size() > kMaxRank) return std::nullopt;
    View view = {.offset = call.argument(1).number};
    for (size_t axis = 0; axis < sides.items.size(); ++axis) {
      const PickleNode& stride = call.argument(3).item(axis);
      if (!is_index(sides.item(axis)) || !is_index(stride)) return std::nullopt;
      view.shape.push_back(sides.item(axis).number);
      view.strides.push_back(sides.item(axis).number > 1 ? stride.number : 0);
    }
    return CountElements(view.shape) ? std::optional(view) : std::nullopt;
  }

  // For a view that has elements.
  bool FitsIn(int64_t elements) const {
    int64_t room = elements - 1 - offset;
    for (size_t axis = 0; room >= 0 && axis < shape.size(); ++axis) {
      if (strides[axis] > 0 && shape[axis] - 1 > room / strides[axis]) return false;
      room -= (shape[axis] - 1) * strides[axis];
    }
    return room >= 0;
  }

  bool IsDense() const {
    int64_t dense_stride = 1;
    for (size_t axis = shape.size(); axis-- > 0; dense_stride *= shape[axis]) {
      if (shape[axis] > 1 && strides[axis] != dense_stride) return false;
    }
    return true;
  }

  // Copies the elements in row-major order, and returns the end of the copy.
  template <size_t kBytes>
  std::byte* Gather(const std::byte* in, std::byte* out, size_t axis = 0) const {
    const int64_t count = shape[axis];
    const int64_t step = strides[axis] * kBytes;
    if (axis + 1 < shape.size()) {
      for (int64_t i = 0; i < count; ++i) out = Gather<kBytes>(in + i * step, out, axis + 1);
      return out;
    }
    for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * kBytes, in + i * step, kBytes);
    return out + count * kBytes;
  }
};

class TensorReader {
 public:
  TensorReader(const MappedFile& file, const Storages& storages)
      : file_(file), storages_(storages), copy_budget_(2 * std::ssize(file.bytes) + (1 << 20)) {}

  absl::StatusOr<Checkpoint> ReadAll(const PickleNode& root) {
    TESSERA_ASSIGN_OR_RETURN(const auto entries, StateDict(root));
    if (entries.empty()) {
      return InvalidArgument("there is no dict of tensors; save model.state_dict(), not the model");
    }
    Checkpoint checkpoint;
    for (const auto& [name, node] : entries) {
      const bool is_parameter = node->text.starts_with("_rebuild_parameter");
      absl::StatusOr<StoredTensor> tensor = Read(is_parameter ? node->argument(0) : *node);
      if (!tensor.ok()) return WithContext(tensor.status(), Cat("tensor ", name));
      checkpoint.emplace(name, *std::move(tensor));
    }
    return checkpoint;
  }

 private:
  absl::StatusOr<StoredTensor> Read(const PickleNode& call) {
    const PickleNode& storage = call.argument(0);
    const std::optional<View> view = View::Of(call);
    StoredTensor tensor = {.shape = view.value_or(View{}).shape};
    // The seventh argument is version 3's element type, or version 2's lazy negation.
    const PickleNode& modifier = call.argument(6);
    const bool is_plain = (call.text == "_rebuild_tensor" || call.text == "_rebuild_tensor_v2") &&
                          modifier.items.empty();
    if (!is_plain) {  // Sparse, quantised and so on: an error only if a model asks for it.
      const PickleNode& name = modifier.kind == Kind::kGlobal ? modifier : call;
      tensor.type_name = name.text.substr(0, kMaxNameBytes);
      return tensor;
    }
    if (!view) return InvalidArgument("its offset, shape or strides are malformed");
    if (!storage.argument(5).items.empty()) return Unsupported("it uses a storage view");

    const StorageClass element = ClassOf(storage);
    tensor.type = element.type;
    tensor.type_name = element.name;
    if (tensor.type == StoredType::kOther || tensor.size() == 0) return tensor;
    const auto found = storages_.find(KeyOf(storage));
    if (found == storages_.end()) return InvalidArgument("storage ", KeyOf(storage), " is missing");
    const std::string_view bytes = found->second;
    if (!view->FitsIn(std::ssize(bytes) / element.element_bytes)) {
      return InvalidArgument("shape [", absl::StrJoin(view->shape, ", "), "] at offset ",
                             view->offset, " runs past its storage of ", bytes.size(), " bytes");
    }
    tensor.data = file_.Share(bytes.substr(view->offset * element.element_bytes));
    if (!view->IsDense()) TESSERA_RETURN_IF_ERROR(MakeDense(*view, tensor));
    return tensor;
  }

  absl::Status MakeDense(const View& view, StoredTensor& tensor) {
    const int64_t width = SizeOf(tensor.type);
    copy_budget_ -= tensor.size() * width;
    if (copy_budget_ < 0) {
      return InvalidArgument("non-contiguous tensors expand to over twice the size of the file");
    }
    const std::shared_ptr<std::byte[]> copy(new std::byte[tensor.size() * width]);
    if (width == 2) view.Gather<2>(tensor.data.get(), copy.get());
    if (width == 4) view.Gather<4>(tensor.data.get(), copy.get());
    if (width == 8) view.Gather<8>(tensor.data.get(), copy.get());
    tensor.data = {copy, copy.get()};
    return absl::OkStatus();
  }

  const MappedFile& file_;
  const Storages& storages_;
  int64_t copy_budget_;
};

// The members are NAME/data.pkl, and NAME/data/KEY for each storage.
absl::StatusOr<Checkpoint> ReadZipFormat(const MappedFile& file) {
  TESSERA_ASSIGN_OR_RETURN(const ZipMembers members, ListZipMembers(file.bytes));
  std::optional<ByteReader> in;
  Storages storages;
  for (const auto& [path, bytes] : members) {
    const std::string_view name = path.substr(path.find('/') + 1);
    if (name == "data.pkl") in.emplace(bytes);
    if (name == "byteorder" && bytes != "little") return Unsupported("the file is big-endian");
    if (name.starts_with("data/")) storages[name.substr(name.find('/') + 1)] = bytes;
  }
  if (!in) return InvalidArgument("not a PyTorch file: the zip archive has no data.pkl");
  TESSERA_ASSIGN_OR_RETURN(const Pickle pickle, ReadPickle(*in));
  return TensorReader(file, storages).ReadAll(*pickle.root);
}

// Five pickles (a magic number, a version, the machine, the object, the storages' keys), then each
// storage's length and elements, little-endian whatever the machine.
absl::StatusOr<Checkpoint> ReadLegacyFormat(const MappedFile& file) {
  constexpr std::string_view kMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  if (file.bytes.substr(0, 32).find(kMagic) == std::string_view::npos) {
    return InvalidArgument("not a PyTorch file");
  }
  ByteReader in(file.bytes);
  for (int i = 0; i < 3; ++i) TESSERA_RETURN_IF_ERROR(ReadPickle(in).status());
  TESSERA_ASSIGN_OR_RETURN(const Pickle pickle, ReadPickle(in));
  TESSERA_ASSIGN_OR_RETURN(const Pickle keys, ReadPickle(in));

  std::map<std::string_view, int> element_bytes;
  for (const PickleNode& node : pickle.nodes) {
    if (node.kind == Kind::kPersistent) element_bytes[KeyOf(node)] = ClassOf(node).element_bytes;
  }
  Storages storages;
  for (const PickleNode* key : keys.root->items) {
    const auto width = element_bytes.find(key->text);
    if (width == element_bytes.end()) return InvalidArgument("a storage has no type");
    const uint64_t elements = std::min<uint64_t>(in.Unsigned(8), file.bytes.size());
    storages[key->text] = in.Take(elements * width->second);
    if (!in.ok()) return InvalidArgument("the file is cut short in storage ", key->text);
  }
  return TensorReader(file, storages).ReadAll(*pickle.root);
}

}  // namespace

absl::StatusOr<Checkpoint> ReadPyTorch(const MappedFile& file) {
  return file.bytes.starts_with("PK") ? ReadZipFormat(file) : ReadLegacyFormat(file);
}

}  // namespace tessera
