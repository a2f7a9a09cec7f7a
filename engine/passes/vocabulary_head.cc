#include "engine/passes/vocabulary_head.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "engine/graph/functions.h"

namespace tessera {
namespace {

struct Moments {
  std::vector<float> mean;
  std::vector<float> mean_square;
};

// Of each column. Any estimate leaves the logits unchanged, so a sample of the rows will do.
Moments ColumnMoments(const Matrix& matrix) {
  constexpr int kSampledRows = 4096;
  const int step = std::max(1, matrix.rows() / kSampledRows);
  const auto count = static_cast<float>(DivideUp(matrix.rows(), step));
  std::vector<float> row(matrix.columns());
  Moments moments{.mean = row, .mean_square = row};
  for (int r = 0; r < matrix.rows(); r += step) {
    matrix.ReadRow(r, row);
    for (size_t c = 0; c < row.size(); ++c) {
      moments.mean[c] += row[c] / count;
      moments.mean_square[c] += row[c] * row[c] / count;
    }
  }
  return moments;
}

// Keeps a channel that the sample happens not to use from getting an extreme factor.
void RaiseSmallest(std::vector<float>& squares) {
  std::vector<float> sorted = squares;
  std::ranges::sort(sorted);
  const float floor = std::max(sorted[sorted.size() / 2] / 100, kSmallestMagnitude);
  for (float& square : squares) square = square > floor ? square : floor;
}

// sqrt(rms(x_c) / rms(W_c)) for each channel c, with W's mean row removed.
std::vector<float> BalancingFactors(const Moments& weights, const HostTensor& sample) {
  const std::span<const float> values = sample.floats();
  const Matrix hidden(sample.rows(), sample.channels(), std::vector(values.begin(), values.end()));
  std::vector<float> factors = ColumnMoments(hidden).mean_square;
  std::vector<float> variance = weights.mean_square;
  for (size_t c = 0; c < variance.size(); ++c) variance[c] -= weights.mean[c] * weights.mean[c];
  RaiseSmallest(factors);
  RaiseSmallest(variance);
  for (size_t c = 0; c < factors.size(); ++c) {
    factors[c] = static_cast<float>(std::pow(static_cast<double>(factors[c]) / variance[c], 0.25));
  }
  return factors;
}

Value BalancedLogits(LinearOp head, Value hidden, std::span<const float> balance) {
  const std::vector<float> mean(balance.begin(), balance.begin() + hidden.channels());
  const std::vector<float> factors(balance.begin() + hidden.channels(), balance.end());
  std::vector<float> inverses;
  inverses.reserve(factors.size());
  for (const float factor : factors) inverses.push_back(1 / factor);

  const int vocabulary = head.weight.rows();
  head.weight = Matrix(vocabulary, hidden.channels(),
                       [source = head.weight, mean, factors](int row, std::span<float> out) {
                         source.ReadRow(row, out);
                         for (size_t c = 0; c < out.size(); ++c) {
                           out[c] = (out[c] - mean[c]) * factors[c];
                         }
                       });
  const Value common = Linear({.weight = {1, hidden.channels(), mean}, .keep_float = true}, hidden,
                              "mean vocabulary row");
  return hidden.builder->Add({.name = "vocabulary head",
                              .op = std::move(head),
                              .inputs = {Affine(hidden, inverses).operand, common.operand},
                              .layout = hidden.layout(),
                              .channels = vocabulary});
}

}  // namespace

std::vector<float> MeasureHeadBalance(const Matrix& weight, const HostTensor& sample) {
  const Moments moments = ColumnMoments(weight);
  std::vector<float> balance = moments.mean;
  std::ranges::copy(BalancingFactors(moments, sample), std::back_inserter(balance));
  return balance;
}

Graph VocabularyHeadGraph(const LinearOp& head, std::span<const float> balance) {
  Builder builder;
  const Value hidden = builder.Input(ElementType::kFloat32, head.weight.columns());
  const Value logits = balance.empty() ? Linear(head, hidden, "vocabulary head")
                                       : BalancedLogits(head, hidden, balance);
  absl::StatusOr<Graph> graph = builder.Finish({logits});
  TESSERA_CHECK(graph.ok());
  return *std::move(graph);
}

}  // namespace tessera
