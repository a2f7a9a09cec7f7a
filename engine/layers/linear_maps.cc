#include "engine/layers/linear_maps.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/base/status.h"

namespace tessera {

Matrix ScaleColumns(const Matrix& weight, std::vector<float> factors) {
  const auto read = [weight, factors = std::move(factors)](int row, std::span<float> out) {
    weight.ReadRow(row, out);
    for (size_t first = 0; first + factors.size() <= out.size(); first += factors.size()) {
      for (size_t c = 0; c < factors.size(); ++c) out[first + c] *= factors[c];
    }
  };
  return {weight.rows(), weight.columns(), read};
}

LinearOp InputSlice(LinearOp op, int first, int count) {
  const auto read = [whole = op.weight, first](int row, std::span<float> out) {
    std::vector<float> values(whole.columns());
    whole.ReadRow(row, values);
    std::copy_n(values.begin() + first, out.size(), out.begin());
  };
  op.weight = Matrix(op.weight.rows(), count, read);
  if (first > 0) op.bias.clear();
  return op;
}

LinearOp Compose(const LinearOp& outer, const LinearOp& inner) {
  TESSERA_CHECK(outer.weight.columns() == inner.weight.rows());
  const size_t columns = inner.weight.columns();
  const std::vector<float> right = inner.weight.ReadAll();
  std::vector<float> left(outer.weight.columns());
  std::vector<float> product(outer.weight.rows() * columns);
  LinearOp result = outer;
  result.bias.resize(outer.weight.rows());
  for (int row = 0; row < outer.weight.rows(); ++row) {
    outer.weight.ReadRow(row, left);
    float* sums = product.data() + row * columns;
    for (size_t k = 0; k < left.size(); ++k) {
      const float factor = left[k];
      for (size_t c = 0; c < columns; ++c) sums[c] += factor * right[k * columns + c];
    }
    result.bias[row] += std::inner_product(inner.bias.begin(), inner.bias.end(), left.begin(), 0.0);
  }
  result.weight = Matrix(outer.weight.rows(), inner.weight.columns(), std::move(product));
  return result;
}

}  // namespace tessera
