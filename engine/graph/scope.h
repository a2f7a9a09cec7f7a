#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/builder.h"
#include "engine/weights/checkpoint.h"

namespace tessera {

// A place in a checkpoint's tree of names, such as "model.layers.3". A tensor that is missing or
// has the wrong shape fails the builder, and reads as zeros. Both arguments must outlive the scope.
class Scope {
 public:
  static constexpr int kAny = -1;

  Scope(Builder& builder, const Checkpoint& checkpoint);

  Scope operator/(std::string_view child) const;
  Scope operator/(int child) const;
  // The child if it has any tensors, or else this scope: for prefixes such as "bert".
  Scope OptionalPrefix(std::string_view child) const;

  // Policies, which children inherit.
  // Linears and convolutions stay in float32 whatever the precision.
  Scope InFloat(bool keep_float = true) const;
  // Whether linears and convolutions have a bias. They do unless this says otherwise.
  Scope Biased(bool biased) const;

  // Whether `name` is a tensor, or has tensors below it.
  bool Has(std::string_view name) const;
  // Empty if there is no such tensor.
  std::vector<int64_t> Shape(std::string_view name) const;

  // The tensor as [size / columns, columns], whatever its rank; with kAny columns, as
  // [first axis, the rest]. "weight" and "bias" also find the legacy "gamma" and "beta".
  Matrix ReadMatrix(std::string_view name, int rows = kAny, int columns = kAny) const;
  std::vector<float> ReadVector(std::string_view name, int size) const;

  Builder& builder() const { return *builder_; }
  const std::string& path() const { return path_; }
  bool keep_float() const { return keep_float_; }
  bool biased() const { return biased_; }

 private:
  std::string PathOf(std::string_view name) const;
  const StoredTensor* Find(std::string_view name) const;

  Builder* builder_;
  const Checkpoint* checkpoint_;
  std::string path_;
  bool keep_float_ = false;
  bool biased_ = true;
};

}  // namespace tessera
