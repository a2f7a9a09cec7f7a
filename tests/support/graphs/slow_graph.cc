#include "tests/support/graphs/slow_graph.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numbers>

namespace tessera::testing {
namespace {

struct Rows {
  Extent extent;
  int channels = 0;
  std::vector<float> values;  // Whole numbers for int32 and int8.
  std::vector<float> scales;  // By row, for int8.
  Quantization quantization = Quantization::kNone;

  int rows() const { return extent.rows(); }
  float& operator()(int r, int c) { return values[static_cast<size_t>(r) * channels + c]; }
  float operator()(int r, int c) const { return values[static_cast<size_t>(r) * channels + c]; }
  std::span<float> row(int r) { return {&(*this)(r, 0), static_cast<size_t>(channels)}; }
};

double Activate(Activation activation, double x) {
  switch (activation) {
    case Activation::kNone:
      return x;
    case Activation::kRelu:
      return std::max(x, 0.0);
    case Activation::kGelu:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kSigmoid:
      return 1 / (1 + std::exp(-x));
    case Activation::kTanh:
      return std::tanh(x);
  }
  return x;
}

// Replaces the values by whole numbers, and returns their scale.
float RoundInPlace(std::span<float> values, bool rotated) {
  if (rotated) Rotate(values);
  std::vector<int8_t> rounded(values.size());
  const float scale = RoundToInt8(values, rounded);
  std::ranges::copy(rounded, values.begin());
  return scale;
}

void Quantize(Rows& x, Quantization quantization) {
  x.quantization = quantization;
  if (quantization == Quantization::kRotatedRows) {
    for (int r = 0; r < x.rows(); ++r) x.scales.push_back(RoundInPlace(x.row(r), true));
  } else if (quantization == Quantization::kSignedItems) {
    x.scales.assign(x.rows(), RoundInPlace(x.values, false));
  } else if (quantization == Quantization::kUnsignedItems) {
    const float largest = std::ranges::max(x.values);
    for (float& value : x.values) value = largest > 0 ? std::rint(value * (255 / largest)) : 0;
    x.scales.assign(x.rows(), largest / 255);
  }
}

// The source row under a tap of the window at row `r` of `extent`, or -1 in the padding.
int TapRow(const Window& w, Extent source, Extent extent, int r, int tap) {
  const int y = r / extent.width * w.stride - w.padding + tap / w.size * w.dilation;
  const int x = r % extent.width * w.stride - w.padding + tap % w.size * w.dilation;
  return y < 0 || y >= source.height || x < 0 || x >= source.width ? -1 : y * source.width + x;
}

// The weight of each source position for position `i` of `size`.
std::vector<double> ResizeWeights(ResizeOp::Filter filter, int i, int source, int size) {
  std::vector<double> weights(source);
  if (filter == ResizeOp::Filter::kNearest) {
    weights[static_cast<int>(static_cast<float>(i) * (static_cast<float>(source) / size))] = 1;
    return weights;
  }
  const double center = (i + 0.5) * source / size - 0.5;
  for (int j = -3; j < source + 3; ++j) {
    const double d = std::abs(j - center);
    double cubic = d < 2 ? -0.75 * (d * d * d - 5 * d * d + 8 * d - 4) : 0;
    if (d <= 1) cubic = 1.25 * d * d * d - 2.25 * d * d + 1;
    weights[std::clamp(j, 0, source - 1)] +=
        filter == ResizeOp::Filter::kBicubic ? cubic : std::max(1 - d, 0.0);
  }
  return weights;
}

// Computes `out`, whose shape is set, from `in`.
struct SlowOps {
  std::vector<Rows> in;
  Rows& out;
  std::map<std::pair<int, int>, std::vector<Rows>>& caches;

  template <typename Element>
  void Fill(Element element) {
    for (int r = 0; r < out.rows(); ++r) {
      for (int c = 0; c < out.channels; ++c) out(r, c) = static_cast<float>(element(r, c));
    }
  }

  // The mean of `term` over the span and channel group that (r, c) is in.
  template <typename Term>
  double SpanMean(Span span, int groups, int r, int c, Term term) const {
    const int width = in[0].channels / groups;
    const int first = span == Span::kRow ? r : 0;
    const int count = span == Span::kRow ? 1 : in[0].rows();
    double sum = 0;
    for (int i = 0; i < count * width; ++i) {
      sum += term(in[0](first + i / width, c / width * width + i % width));
    }
    return sum / (count * width);
  }

  Rows Unfolded(const Window& window) const {
    const Rows& x = in[0];
    Rows result{out.extent, x.channels * window.taps(), {}, {}, x.quantization};
    for (int r = 0; r < out.rows(); ++r) {
      for (int c = 0; c < result.channels; ++c) {
        const int row = TapRow(window, x.extent, out.extent, r, c / x.channels);
        result.values.push_back(row < 0 ? 0 : x(row, c % x.channels));
      }
    }
    if (!x.scales.empty()) result.scales.assign(out.rows(), x.scales[0]);
    return result;
  }

  void operator()(const InputOp& /*op*/) {}
  void operator()(const EmbedOp& op) {
    for (int r = 0; r < out.rows(); ++r)
      op.table.ReadRow(static_cast<int>(in[0](r, 0)), out.row(r));
  }
  void operator()(const GatherOp& /*op*/) {
    Fill([&](int r, int c) { return in[0](static_cast<int>(in[1](r, 0)), c); });
  }
  void operator()(const ConcatOp& op) {
    Fill([&](int r, int c) {
      if (r < in[0].rows() && c < in[0].channels) return in[0](r, c);
      return op.axis == ConcatOp::Axis::kRows ? in[1](r - in[0].rows(), c)
                                              : in[1](r, c - in[0].channels);
    });
  }
  void operator()(const UnfoldOp& op) { out.values = Unfolded(op.window).values; }
  void operator()(const QuantizeOp& /*op*/) { out.values = in[0].values; }
  void operator()(const LinearOp& op) {
    const Rows& x = in[0];
    Rows w{{1, op.weight.rows()}, op.weight.columns(), op.weight.ReadAll()};
    for (int c = 0; c < w.rows() && !x.scales.empty(); ++c) {
      w.scales.push_back(RoundInPlace(w.row(c), x.quantization == Quantization::kRotatedRows));
    }
    Fill([&](int r, int c) {
      double y = 0;
      for (int k = 0; k < x.channels; ++k) y += static_cast<double>(x(r, k)) * w(c, k);
      if (!x.scales.empty()) y *= x.scales[r] * w.scales[c];
      if (!op.bias.empty()) y += op.bias[c];
      if (in.size() > 1) y += in[1](r, in[1].channels == 1 ? 0 : c);
      return Activate(op.activation, y);
    });
  }
  void operator()(const ConvOp& op) {
    in[0] = Unfolded(op.window);
    (*this)(op.linear);
  }
  void operator()(const DepthwiseConvOp& op) {
    const Rows windows = Unfolded(op.window);
    Fill([&](int r, int c) {
      double y = op.bias[c];
      for (int k = c; k < windows.channels; k += out.channels) y += windows(r, k) * op.weight[k];
      return Activate(op.activation, y);
    });
  }
  void operator()(const MaxPoolOp& op) {
    Fill([&](int r, int c) {
      float largest = -std::numeric_limits<float>::infinity();
      for (int tap = 0; tap < op.window.taps(); ++tap) {
        const int row = TapRow(op.window, in[0].extent, out.extent, r, tap);
        if (row >= 0) largest = std::max(largest, in[0](row, c));
      }
      return largest;
    });
  }
  void operator()(const ResizeOp& op) {
    const Extent from = in[0].extent;
    Fill([&](int r, int c) {
      const auto ys =
          ResizeWeights(op.filter, r / out.extent.width, from.height, out.extent.height);
      const auto xs = ResizeWeights(op.filter, r % out.extent.width, from.width, out.extent.width);
      double y = in.size() > 1 ? in[1](r, c) : 0;
      for (int i = 0; i < from.rows(); ++i)
        y += ys[i / from.width] * xs[i % from.width] * in[0](i, c);
      return y;
    });
  }
  void operator()(const NormOp& op) {
    double mean = 0;
    double variance = 0;
    Fill([&](int r, int c) {
      if (c % (out.channels / op.groups) == 0) {
        if (op.centered) mean = SpanMean(op.span, op.groups, r, c, [](double x) { return x; });
        variance =
            SpanMean(op.span, op.groups, r, c, [&](double x) { return (x - mean) * (x - mean); });
      }
      return (in[0](r, c) - mean) / std::sqrt(variance + op.epsilon) * op.gain[c] +
             (op.bias.empty() ? 0 : op.bias[c]);
    });
  }
  void operator()(const AffineOp& op) {
    Fill(
        [&](int r, int c) { return static_cast<double>(in[0](r, c)) * op.scale[c] + op.shift[c]; });
  }
  void operator()(const UnaryOp& op) {
    Fill([&](int r, int c) { return Activate(op.activation, in[0](r, c)); });
  }
  void operator()(const BinaryOp& op) {
    Fill([&](int r, int c) {
      const double a = Activate(op.gate, in[0](r, c));
      return Activate(op.activation,
                      op.kind == BinaryOp::Kind::kAdd ? a + in[1](r, c) : a * in[1](r, c));
    });
  }
  void operator()(const MeanOp& /*op*/) {
    Fill([&](int r, int c) {
      return SpanMean(Span::kItem, out.channels, r, c, [](double x) { return x; });
    });
  }
  void operator()(const SoftmaxOp& op) {
    const int count = out.channels * (op.span == Span::kRow ? 1 : out.rows());
    double sum = 0;
    Fill([&](int r, int c) {
      if (c == 0) sum = count * SpanMean(op.span, 1, r, c, [](double x) { return std::exp(x); });
      return std::exp(static_cast<double>(in[0](r, c))) / sum;
    });
  }
  void operator()(const RopeOp& op) {
    const int half = in[1].channels / 2;
    Fill([&](int r, int c) -> double {
      const int i = c % op.head_dim;
      if (i >= 2 * half) return in[0](r, c);
      const double partner = i < half ? -in[0](r, c + half) : in[0](r, c - half);
      return in[0](r, c) * in[1](r, i % half) + partner * in[1](r, half + i % half);
    });
  }
  void operator()(const KvWriteOp& op) {
    for (Rows& x : in) {
      for (size_t i = 0; i < x.values.size() && op.slot.type == ElementType::kInt8;
           i += op.slot.head_dim) {
        const std::span<float> head = std::span(x.values).subspan(i, op.slot.head_dim);
        const float scale = RoundInPlace(head, true);
        for (float& value : head) value *= scale;
        Unrotate(head);
      }
    }
    caches[{op.slot.cache, op.slot.layer}] = in;
  }

  std::vector<double> AttentionWeights(const AttentionOp& op, int r, int head) const {
    const Rows& keys = in[1];
    const int position = keys.rows() - out.rows() + r;
    const int key_channel = head / (op.heads / op.kv_heads) * op.head_dim;
    std::vector<double> weights(keys.rows(), -std::numeric_limits<double>::infinity());
    for (int j = 0; j < keys.rows(); ++j) {
      if (op.causal && (j > position || (op.window > 0 && j <= position - op.window))) continue;
      double score = 0;
      for (int k = 0; k < op.head_dim; ++k) {
        score += static_cast<double>(in[0](r, head * op.head_dim + k)) * keys(j, key_channel + k);
      }
      score *= op.scale;
      if (op.soft_cap > 0) score = op.soft_cap * std::tanh(score / op.soft_cap);
      if (const int reach = op.bias_reach(); !op.relative_bias.empty()) {
        score += op.relative_bias[head * (2 * reach + 1) + reach +
                                  std::clamp(j - position, -reach, reach)];
      }
      weights[j] = score;
    }
    const double largest = std::ranges::max(weights);
    double sum = 0;
    for (double& weight : weights) sum += weight = std::exp(weight - largest);
    for (double& weight : weights) weight /= sum;
    return weights;
  }
  void operator()(const AttentionOp& op) {
    if (op.cache) {
      const std::vector<Rows>& cached = caches.at({op.cache->cache, op.cache->layer});
      in.insert(in.end(), cached.begin(), cached.end());
    }
    std::vector<double> weights;
    Fill([&](int r, int c) {
      const int head = c / op.value_dim;
      if (c % op.value_dim == 0) weights = AttentionWeights(op, r, head);
      const int channel = head / (op.heads / op.kv_heads) * op.value_dim + c % op.value_dim;
      double y = 0;
      for (int j = 0; j < in[2].rows(); ++j) y += weights[j] * in[2](j, channel);
      return y;
    });
  }
};

Rows Select(const std::vector<Rows>& results, const Operand& operand) {
  const Rows& whole = results[operand.node];
  Rows part{whole.extent, operand.channels, {}, whole.scales, whole.quantization};
  for (int r = 0; r < whole.rows(); ++r) {
    for (int c = 0; c < part.channels; ++c)
      part.values.push_back(whole(r, operand.first_channel + c));
  }
  return part;
}

}  // namespace

std::vector<HostTensor> SlowRun(const Graph& graph, const std::vector<HostTensor>& inputs) {
  std::vector<Extent> given(inputs.size());
  std::ranges::transform(inputs, given.begin(), &HostTensor::extent);
  std::vector<Extent> extents(graph.layouts.size());
  ResolveExtents(graph.layouts, given, extents);

  std::vector<Rows> results;
  std::map<std::pair<int, int>, std::vector<Rows>> caches;
  for (const Node& node : graph.nodes) {
    Rows out{extents[node.layout], node.channels};
    out.values.resize(static_cast<size_t>(out.rows()) * out.channels);
    if (const auto* input = std::get_if<InputOp>(&node.op)) {
      const HostTensor tensor =
          input->compute ? HostTensor(node.type, out.extent, node.channels) : inputs[input->index];
      if (input->compute) input->compute({out.extent, extents}, tensor.data());
      if (node.type == ElementType::kInt32) {
        std::ranges::copy(tensor.ints(), out.values.begin());
      } else {
        std::ranges::copy(tensor.floats(), out.values.begin());
      }
    }
    SlowOps ops{{}, out, caches};
    for (const Operand& operand : node.inputs) ops.in.push_back(Select(results, operand));
    std::visit(ops, node.op);
    Quantize(out, node.quantization);
    results.push_back(std::move(out));
  }

  std::vector<HostTensor> outputs;
  for (const Operand& operand : graph.outputs) {
    const Rows rows = Select(results, operand);
    outputs.push_back(HostTensor::OfFloats(rows.values, rows.extent, rows.channels));
  }
  return outputs;
}

}  // namespace tessera::testing
