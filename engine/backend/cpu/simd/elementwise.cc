#include "engine/backend/cpu/simd/activations.h"
#include "engine/backend/cpu/simd/kernels.h"
#include "engine/backend/cpu/simd/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {
namespace {

using Inputs = std::span<const TensorView>;

// A kernel that calls `compute(inputs, row, result)` for each row.
template <typename Compute>
std::unique_ptr<Kernel> RowKernel(Context& context, Compute compute) {
  return MakeKernel([&context, compute = std::move(compute)](const KernelArguments& arguments) {
    const int channels = arguments.output.channels;
    ProduceRows(context, arguments.output, [&](int first_row, int rows, float* out) {
      for (int r = 0; r < rows; ++r) compute(arguments.inputs, first_row + r, out + r * channels);
    });
  });
}

}  // namespace

void ActivateRow(Activation activation, const float* from, float* to, int count) {
  if (activation == Activation::kNone && from == to) return;
  WithActivation(activation, [&]<Activation kActivation>() {
    ForEachVector(count, [=](auto at) { at.Store(Activate<kActivation>(at.Load(from)), to); });
  });
}

PreparedKernel Prepare(Context& context, const AffineOp& op) {
  return RowKernel(context, [op](Inputs in, int row, float* out) {
    ForEachVector(in[0].channels, [out, x = in[0].row<float>(row), scale = op.scale.data(),
                                   shift = op.shift.data()](auto at) {
      at.Store(hn::MulAdd(at.Load(x), at.Load(scale), at.Load(shift)), out);
    });
  });
}

PreparedKernel Prepare(Context& context, const UnaryOp& op) {
  return RowKernel(context, [op](Inputs in, int row, float* out) {
    ActivateRow(op.activation, in[0].row<float>(row), out, in[0].channels);
  });
}

PreparedKernel Prepare(Context& context, const BinaryOp& op) {
  return RowKernel(context, [op](Inputs in, int row, float* out) {
    const int count = in[0].channels;
    const float* a = in[0].row<float>(row);
    const float* b = in[1].row<float>(row);
    if (op.gate != Activation::kNone) {
      ActivateRow(op.gate, a, out, count);
      a = out;
    }
    if (op.kind == BinaryOp::Kind::kAdd) {
      ForEachVector(count, [=](auto at) { at.Store(hn::Add(at.Load(a), at.Load(b)), out); });
    } else {
      ForEachVector(count, [=](auto at) { at.Store(hn::Mul(at.Load(a), at.Load(b)), out); });
    }
    ActivateRow(op.activation, out, out, count);
  });
}

PreparedKernel Prepare(Context& context, const RopeOp& op) {
  return RowKernel(context, [op](Inputs in, int row, float* out) {
    const int half = in[1].channels / 2;
    const float* cosines = in[1].row<float>(row);
    const float* x = in[0].row<float>(row);
    for (int head = 0; head < in[0].channels; head += op.head_dim) {
      ForEachVector(half, [=](auto at) {
        const Floats a = at.Load(x + head);
        const Floats b = at.Load(x + head + half);
        const Floats cosine = at.Load(cosines);
        const Floats sine = at.Load(cosines + half);
        at.Store(hn::NegMulAdd(b, sine, hn::Mul(a, cosine)), out + head);
        at.Store(hn::MulAdd(a, sine, hn::Mul(b, cosine)), out + head + half);
      });
      std::copy(x + head + 2 * half, x + head + op.head_dim, out + head + 2 * half);
    }
  });
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
