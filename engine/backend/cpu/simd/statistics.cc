// Norms, means and softmax: ops that first sum over a row or an item.
#include <cmath>
#include <limits>
#include <numeric>

#include "engine/backend/cpu/simd/activations.h"
#include "engine/backend/cpu/simd/kernels.h"
#include "engine/backend/cpu/simd/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {
namespace {

HWY_INLINE void Normalize(const float* x, Floats mean, Floats factor, const float* gain,
                          const float* bias, float* out, auto at) {
  at.Store(hn::MulAdd(hn::Mul(hn::Sub(at.Load(x), mean), factor), at.Load(gain), at.Load(bias)),
           out);
}

// Normalises the channels from `first` on, which `x` points at, into rows `out_stride` apart.
void NormalizeRows(const NormOp& op, const RowGroup x, int first, float* out, int out_stride) {
  const auto width = static_cast<float>(x.width);
  Floats sums[kRowGroup];
  const auto average_each = [&](float* averages, const auto& term) {
    for (int r = 0; r < x.rows; ++r) {
      Floats sum = Zeros();
      ForEachVector(x.width, [&](auto at) { sum = hn::Add(sum, term(at, r)); });
      sums[r] = sum;
    }
    SumEach(sums, x.rows, averages);
    for (int r = 0; r < x.rows; r += kLanes)
      Store(hn::Div(Load(averages + r), Splat(width)), averages + r);
  };
  float means[kRowGroup] = {};
  if (op.centered) average_each(means, [&](auto at, int r) { return at.Load(x.row(r)); });
  float factors[kRowGroup];
  average_each(factors, [&](auto at, int r) {
    const Floats deviation = at.Or(hn::Sub(at.Load(x.row(r)), Splat(means[r])), Zeros());
    return hn::Mul(deviation, deviation);
  });
  for (int r = 0; r < x.rows; r += kLanes) {
    Store(hn::Div(Splat(1), hn::Sqrt(hn::Add(Load(factors + r), Splat(op.epsilon)))), factors + r);
  }
  for (int r = 0; r < x.rows; ++r) {
    ForEachVector(x.width,
                  [row = x.row(r), mean = means[r], factor = factors[r], gain = &op.gain[first],
                   bias = &op.bias[first], to = out + r * out_stride + first](auto at) {
                    Normalize(row, Splat(mean), Splat(factor), gain, bias, to, at);
                  });
  }
}

// Each channel's mean over an item's rows: of x or, given `center`, of (x - center)^2.
void ChannelMeans(const TensorView& x, const ItemRows& item, const float* center, float* means) {
  constexpr int kRowsPerPartialSum = 256;  // Two levels keep the rounding error small.
  const int rows = item.extent.rows();
  std::fill_n(means, x.channels, 0.0F);
  for (int begin = 0; begin < rows; begin += kRowsPerPartialSum) {
    const int end = std::min(rows, begin + kRowsPerPartialSum);
    ForEachVector(x.channels, [&](auto at) {
      Floats sum = Zeros();
      for (int row = begin; row < end; ++row) {
        Floats v = at.Load(x.row<float>(item.first + row));
        if (center != nullptr) {
          v = hn::Sub(v, at.Load(center));
          v = hn::Mul(v, v);
        }
        sum = hn::Add(sum, v);
      }
      at.Store(hn::MulAdd(sum, Splat(1.0F / static_cast<float>(rows)), at.Load(means)), means);
    });
  }
}

void AverageGroups(std::span<float> values, int groups) {
  const size_t width = values.size() / groups;
  for (size_t first = 0; first < values.size(); first += width) {
    const std::span<float> group = values.subspan(first, width);
    std::ranges::fill(
        group, std::accumulate(group.begin(), group.end(), 0.0F) / static_cast<float>(width));
  }
}

void NormalizeItem(const NormOp& op, const TensorView& x, const ItemRows& item,
                   const TensorView& out, Scratch& scratch) {
  const std::span<float> means(scratch.Get<float>(2 * x.channels), x.channels);
  const std::span<float> factors(means.data() + x.channels, x.channels);
  std::ranges::fill(means, 0.0F);
  if (op.centered) {
    ChannelMeans(x, item, nullptr, means.data());
    AverageGroups(means, op.groups);
  }
  ChannelMeans(x, item, means.data(), factors.data());
  AverageGroups(factors, op.groups);
  for (float& factor : factors) factor = 1 / std::sqrt(factor + op.epsilon);
  for (int row = item.first; row < item.first + item.extent.rows(); ++row) {
    ForEachVector(x.channels, [&](auto at) {
      Normalize(x.row<float>(row), at.Load(means.data()), at.Load(factors.data()), op.gain.data(),
                op.bias.data(), out.row<float>(row), at);
    });
  }
}

void SoftmaxOverRows(const TensorView& x, int begin, int end, const TensorView& out) {
  const auto for_each_vector = [&](const auto& body) {
    for (int row = begin; row < end; ++row) {
      ForEachVector(x.channels, [&](auto at) { body(at, x.row<float>(row), out.row<float>(row)); });
    }
  };
  Floats largest = Splat(-std::numeric_limits<float>::infinity());
  for_each_vector([&](auto at, const float* from, float* /*to*/) {
    largest = hn::Max(largest, at.Or(at.Load(from), largest));
  });
  largest = Splat(Largest(largest));
  Floats sum = Zeros();
  for_each_vector([&](auto at, const float* from, float* to) {
    const Floats weight = at.Or(Exp(hn::Sub(at.Load(from), largest)), Zeros());
    sum = hn::Add(sum, weight);
    at.Store(weight, to);
  });
  const Floats factor = Splat(1 / Sum(sum));
  for_each_vector([&](auto at, const float* /*from*/, float* to) {
    at.Store(hn::Mul(at.Load(to), factor), to);
  });
}

// A kernel that calls `compute(x, item's index, out, scratch)` for each item.
template <typename Compute>
std::unique_ptr<Kernel> ItemKernel(Context& context, Compute compute) {
  return MakeKernel([&context, compute = std::move(compute)](const KernelArguments& arguments) {
    const TensorView& x = arguments.inputs[0];
    context.ForEach(static_cast<int>(x.layout.items.size()), [&](int item, Scratch& scratch) {
      compute(x, item, arguments.output, scratch);
    });
  });
}

}  // namespace

PreparedKernel Prepare(Context& context, const NormOp& op) {
  NormOp norm = op;
  norm.bias.resize(norm.gain.size());
  if (op.span == Span::kItem) {
    return ItemKernel(
        context, [norm](const TensorView& x, int item, const TensorView& out, Scratch& scratch) {
          NormalizeItem(norm, x, x.layout.items[item], out, scratch);
        });
  }
  return MakeKernel([&context, norm](const KernelArguments& arguments) {
    const TensorView& x = arguments.inputs[0];
    const int width = x.channels / norm.groups;
    ProduceRows(context, arguments.output, [&](int first_row, int rows, float* out) {
      for (int first = 0; first < x.channels; first += width) {
        NormalizeRows(norm, {x.row<float>(first_row) + first, x.stride, rows, width}, first, out,
                      x.channels);
      }
    });
  });
}

PreparedKernel Prepare(Context& context, const MeanOp& /*op*/) {
  return ItemKernel(context, [](const TensorView& x, int item, const TensorView& out, Scratch&) {
    ChannelMeans(x, x.layout.items[item], nullptr, out.row<float>(item));
  });
}

PreparedKernel Prepare(Context& context, const SoftmaxOp& op) {
  if (op.span == Span::kItem) {
    return ItemKernel(context, [](const TensorView& x, int item, const TensorView& out, Scratch&) {
      const auto [first, extent] = x.layout.items[item];
      SoftmaxOverRows(x, first, first + extent.rows(), out);
    });
  }
  return MakeKernel([&context](const KernelArguments& arguments) {
    const TensorView& x = arguments.inputs[0];
    context.ForRows(x.rows(), 3 * x.channels, [&](int begin, int end, Scratch&) {
      for (int row = begin; row < end; ++row) SoftmaxOverRows(x, row, row + 1, arguments.output);
    });
  });
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
