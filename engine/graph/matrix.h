#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace tessera {

// A constant float matrix whose rows are computed when they are read. Merging, folding and
// balancing weights therefore costs no memory: a back end reads each row once, as it packs it.
// Copies are cheap, and reading is thread-safe.
class Matrix {
 public:
  using RowReader = std::function<void(int row, std::span<float> out)>;

  Matrix() = default;
  Matrix(int rows, int columns, RowReader reader);
  Matrix(int rows, int columns, std::vector<float> values);

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  void ReadRow(int row, std::span<float> out) const { (*reader_)(row, out.first(columns_)); }
  std::vector<float> ReadAll() const;

  Matrix Rows(int first, int count) const;
  Matrix ScaleRows(std::vector<float> factors) const;
  // Views each row as [outer, columns / outer] and swaps the two axes.
  Matrix TransposeWithinRows(int outer) const;
  static Matrix StackRows(std::vector<Matrix> parts);

 private:
  int rows_ = 0;
  int columns_ = 0;
  std::shared_ptr<const RowReader> reader_;
};

}  // namespace tessera
