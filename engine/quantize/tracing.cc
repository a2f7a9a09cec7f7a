#include "engine/quantize/tracing.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "engine/runtime/runner.h"
#include "engine/tasks/load_model.h"

namespace tessera {
namespace {

// The `outer` for which Matrix::TransposeWithinRows moves column order[c] to c.
std::optional<int> FindInterleave(std::span<const int> order) {
  const int columns = static_cast<int>(order.size());
  const int inner = columns > 1 && order[1] > 1 ? order[1] : columns;
  if (columns % inner != 0) return std::nullopt;
  const int outer = columns / inner;
  for (int c = 0; c < columns; ++c) {
    if (order[c] != c % outer * inner + c / outer) return std::nullopt;
  }
  return outer;
}

// Stands between a model and its tensors, to note what is read and to put other values there.
class Tracer {
 public:
  explicit Tracer(const Checkpoint& weights) : watched_(weights) {
    for (const Tensor& tensor : weights) {
      if (tensor.second.type == StoredType::kOther) continue;
      StoredTensor& watched = watched_[tensor.first];
      watched.type = StoredType::kComputed;
      watched.compute = [this, &tensor](int64_t first, std::span<float> out) {
        if (tracing_) reads_.push_back({&tensor, first, std::ssize(out)});
        probe_.empty() ? tensor.second.Read(first, out)
                       : void(std::ranges::copy(probe_, out.data()));
      };
    }
  }
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  // Thread-safe until the first Trace.
  const Checkpoint& weights() const { return watched_; }

  // Several tensors may be stacked in one matrix.
  void Trace(const Matrix& matrix, Quantization input, Roundings& roundings) {
    tracing_ = true;
    std::vector<float> values(matrix.columns());
    for (int row = 0; row < matrix.rows(); ++row) {
      reads_.clear();
      matrix.ReadRow(row, values);
      if (reads_.empty()) continue;
      const std::string& name = reads_[0].tensor->first;
      if (input == Quantization::kNone) roundings[name] = std::nullopt;
      if (roundings.contains(name)) continue;
      if (std::optional<Rounding> rounding = Explain(matrix, row)) {
        rounding->rotated = input == Quantization::kRotatedRows;
        roundings[name] = std::move(rounding);
      }
    }
  }

 private:
  using Tensor = Checkpoint::value_type;

  struct Read {
    const Tensor* tensor;
    int64_t first;
    int64_t count;
  };

  // From the reads that the row has just made.
  std::optional<Rounding> Explain(const Matrix& matrix, int row) {
    const int columns = matrix.columns();
    const Read read = reads_[0];
    if (reads_.size() == 1 && read.count == columns && read.first % columns == 0 &&
        read.tensor->second.size() % columns == 0) {
      return Probe(matrix, row);
    }
    const std::vector<int64_t> transposed = {columns, matrix.rows()};
    if (std::ssize(reads_) != columns || read.tensor->second.shape != transposed) return {};
    return Rounding{.columns = columns, .transposed = true};
  }

  // Each value of the row is an affine function of one stored value, so three probes tell it all.
  std::optional<Rounding> Probe(const Matrix& matrix, int row) {
    const int columns = matrix.columns();
    const auto response = [&](std::vector<float> stored) {
      probe_ = std::move(stored);
      std::vector<float> values = matrix.Rows(row, 1).ReadAll();
      probe_.clear();
      return values;
    };
    std::vector<float> indices(columns);
    std::iota(indices.begin(), indices.end(), 0.0F);
    const std::vector<float> at_zero = response(std::vector<float>(columns, 0));
    const std::vector<float> at_one = response(std::vector<float>(columns, 1));
    const std::vector<float> at_index = response(indices);

    Rounding rounding = {.columns = columns};
    std::vector<int> order;
    for (int c = 0; c < columns; ++c) {
      const float slope = at_one[c] - at_zero[c];
      if (!std::isnormal(slope)) return std::nullopt;  // A dead output; the next row may tell.
      order.push_back(static_cast<int>(std::lround((at_index[c] - at_zero[c]) / slope)));
      rounding.mean_row.push_back(-at_zero[c] / slope);
      // A factor that the whole row shares changes no integer.
      rounding.column_scales.push_back((at_one[0] - at_zero[0]) / slope);
    }
    if (std::ranges::count(rounding.mean_row, 0.0F) == columns) rounding.mean_row.clear();
    if (std::ranges::count(rounding.column_scales, 1.0F) == columns) rounding.column_scales.clear();
    const std::optional<int> interleave = FindInterleave(order);
    if (!interleave) return std::nullopt;
    rounding.interleave = *interleave;
    return rounding;
  }

  Checkpoint watched_;
  bool tracing_ = false;
  std::vector<Read> reads_;
  std::vector<float> probe_;  // If set, what every read gets.
};

}  // namespace

absl::StatusOr<Roundings> TraceRoundings(const std::filesystem::path& folder,
                                         const Checkpoint& weights, Backend& backend) {
  Tracer tracer(weights);
  TESSERA_ASSIGN_OR_RETURN(const std::unique_ptr<ServedModel> model,
                           CompileModel(folder, tracer.weights(), backend, {}));
  Roundings roundings;
  for (const auto& [name, runner] : model->runners()) {
    const Graph& graph = runner->graph();
    for (const Node& node : graph.nodes) {
      if (const LinearOp* linear = LinearOf(node.op)) {
        // Its input stays float, but it is no product kept in float.
        const auto* conv = std::get_if<ConvOp>(&node.op);
        const bool rounds_itself = conv != nullptr && conv->rounds_own_input;
        tracer.Trace(linear->weight,
                     rounds_itself ? Quantization::kSignedItems
                                   : graph.Producer(node.inputs[0]).quantization,
                     roundings);
      }
    }
  }
  return roundings;
}

}  // namespace tessera
