#include "engine/graph/scope.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_join.h"

namespace tessera {

Scope::Scope(Builder& builder, const Checkpoint& checkpoint)
    : builder_(&builder), checkpoint_(&checkpoint) {}

std::string Scope::PathOf(std::string_view name) const {
  return Cat(path_, path_.empty() || name.empty() ? "" : ".", name);
}

Scope Scope::operator/(std::string_view child) const {
  Scope scope = *this;
  scope.path_ = PathOf(child);
  return scope;
}

Scope Scope::operator/(int child) const { return *this / Cat(child); }

Scope Scope::OptionalPrefix(std::string_view child) const {
  return Has(child) ? *this / child : *this;
}

Scope Scope::InFloat(bool keep_float) const {
  Scope scope = *this;
  scope.keep_float_ = keep_float;
  return scope;
}

Scope Scope::Biased(bool biased) const {
  Scope scope = *this;
  scope.biased_ = biased;
  return scope;
}

const StoredTensor* Scope::Find(std::string_view name) const {
  auto found = checkpoint_->find(PathOf(name));
  if (found == checkpoint_->end() && (name == "weight" || name == "bias")) {
    found = checkpoint_->find(PathOf(name == "weight" ? "gamma" : "beta"));
  }
  return found == checkpoint_->end() ? nullptr : &found->second;
}

bool Scope::Has(std::string_view name) const {
  const std::string prefix = PathOf(name) + ".";
  const auto below = checkpoint_->lower_bound(prefix);
  return Find(name) != nullptr || (below != checkpoint_->end() && below->first.starts_with(prefix));
}

std::vector<int64_t> Scope::Shape(std::string_view name) const {
  const StoredTensor* tensor = Find(name);
  return tensor == nullptr ? std::vector<int64_t>() : tensor->shape;
}

Matrix Scope::ReadMatrix(std::string_view name, int rows, int columns) const {
  const auto fail = [&](const absl::Status& status) {
    builder_->Fail(status);
    return Matrix(std::max(rows, 1), std::max(columns, 1),
                  [](int /*row*/, std::span<float> out) { std::ranges::fill(out, 0.0F); });
  };
  const StoredTensor* tensor = Find(name);
  if (tensor == nullptr) {
    return fail(InvalidArgument("the checkpoint has no tensor ", PathOf(name)));
  }
  if (tensor->type == StoredType::kOther) {
    return fail(
        Unsupported("tensor ", PathOf(name), " has the unsupported type ", tensor->type_name));
  }

  const int64_t size = tensor->size();
  const int64_t first_axis = tensor->shape.empty() ? 1 : tensor->shape.front();
  const int64_t width = columns != kAny || size == 0 ? columns : size / first_axis;
  // The right number of elements is not enough: a transposed matrix has that too.
  bool splits_between_axes = width == 1;
  int64_t trailing = 1;
  for (size_t axis = tensor->shape.size(); axis-- > 0;) {
    trailing *= tensor->shape[axis];
    splits_between_axes |= trailing == width;
  }
  if (size == 0 || !splits_between_axes || (rows != kAny && size / width != rows) ||
      std::max(width, size / width) > std::numeric_limits<int>::max()) {
    const auto wanted = [](int n) { return n == kAny ? std::string("any") : Cat(n); };
    return fail(InvalidArgument("tensor ", PathOf(name), " has shape [",
                                absl::StrJoin(tensor->shape, ", "), "], but the model needs [",
                                wanted(rows), ", ", wanted(columns), "]"));
  }
  return {
      static_cast<int>(size / width), static_cast<int>(width),
      [stored = *tensor, width](int row, std::span<float> out) { stored.Read(row * width, out); }};
}

std::vector<float> Scope::ReadVector(std::string_view name, int size) const {
  // A wrong config must not make the stand-in for a missing tensor exhaust memory.
  constexpr int kLongest = 1 << 24;
  if (size < 1 || size > kLongest) {
    builder_->Fail(InvalidArgument("tensor ", PathOf(name), " cannot have ", size, " values"));
    return {0.0F};
  }
  return ReadMatrix(name, 1, size).ReadAll();
}

}  // namespace tessera
