#include "engine/graph/matrix.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"

namespace tessera {

Matrix::Matrix(int rows, int columns, RowReader reader)
    : rows_(rows), columns_(columns), reader_(std::make_shared<RowReader>(std::move(reader))) {}

Matrix::Matrix(int rows, int columns, std::vector<float> values)
    : Matrix(rows, columns, [values = std::move(values)](int row, std::span<float> out) {
        TESSERA_CHECK((row + 1) * out.size() <= values.size());
        std::copy_n(values.data() + row * out.size(), out.size(), out.data());
      }) {}

std::vector<float> Matrix::ReadAll() const {
  std::vector<float> values(static_cast<size_t>(rows_) * columns_);
  for (int row = 0; row < rows_; ++row) {
    ReadRow(row, std::span(values).subspan(static_cast<size_t>(row) * columns_));
  }
  return values;
}

Matrix Matrix::Rows(int first, int count) const {
  return {count, columns_, [source = *this, first](int row, std::span<float> out) {
            TESSERA_CHECK(first + row >= 0 && first + row < source.rows());
            source.ReadRow(first + row, out);
          }};
}

Matrix Matrix::ScaleRows(std::vector<float> factors) const {
  return {rows_, columns_,
          [source = *this, factors = std::move(factors)](int row, std::span<float> out) {
            source.ReadRow(row, out);
            const float factor = factors[row];
            for (float& value : out) value *= factor;
          }};
}

Matrix Matrix::TransposeWithinRows(int outer) const {
  if (outer <= 1 || outer >= columns_) return *this;
  return {rows_, columns_, [source = *this, outer](int row, std::span<float> out) {
            std::vector<float> stored(out.size());
            source.ReadRow(row, stored);
            const int inner = source.columns() / outer;
            for (int i = 0; i < inner; ++i) {
              for (int o = 0; o < outer; ++o) out[i * outer + o] = stored[o * inner + i];
            }
          }};
}

Matrix Matrix::StackRows(std::vector<Matrix> parts) {
  int rows = 0;
  for (const Matrix& part : parts) rows += part.rows();
  const int columns = parts.front().columns();
  return {rows, columns, [parts = std::move(parts)](int row, std::span<float> out) {
            const Matrix* part = parts.data();
            for (; row >= part->rows(); ++part) row -= part->rows();
            TESSERA_CHECK(std::cmp_equal(part->columns(), out.size()));
            part->ReadRow(row, out);
          }};
}

}  // namespace tessera
