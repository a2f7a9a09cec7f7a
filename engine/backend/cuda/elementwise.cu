// Ops in which each value of the result comes from one or two values of the inputs.
#include "engine/backend/cuda/arithmetic.h"

namespace tessera::gpu {
namespace {

__global__ void EmbedKernel(const float* table, const int32_t* ids, int64_t id_stride, Floats out) {
  const int row = ThreadRow();
  if (row >= out.rows) return;
  const float* from = table + static_cast<int64_t>(ids[row * id_stride]) * out.channels;
  WriteRow(out, [&](int c) { return from[c]; });
}

__global__ void GatherKernel(Floats x, const int32_t* indices, int64_t index_stride, Floats out) {
  const int row = ThreadRow();
  if (row >= out.rows) return;
  const int first = x.layout.items[ItemOf(out.layout, row)].first;
  const float* from = x.row(first + indices[row * index_stride]);
  WriteRow(out, [&](int c) { return from[c]; });
}

__global__ void ConcatRowsKernel(Floats a, Floats b, Floats out) {
  const int row = ThreadRow();
  if (row >= out.rows) return;
  const int item = ItemOf(out.layout, row);
  const int index = row - out.layout.items[item].first;
  const Item head = a.layout.items[item];
  const float* from = index < head.extent.rows()
                          ? a.row(head.first + index)
                          : b.row(b.layout.items[item].first + (index - head.extent.rows()));
  WriteRow(out, [&](int c) { return from[c]; });
}

__global__ void ConcatChannelsKernel(Floats a, Floats b, Floats out) {
  const int row = ThreadRow();
  if (row >= out.rows) return;
  WriteRow(out, [&](int c) { return c < a.channels ? a.row(row)[c] : b.row(row)[c - a.channels]; });
}

__global__ void AffineKernel(const float* scale, const float* shift, Floats x, Floats out) {
  const int row = ThreadRow();
  if (row >= out.rows) return;
  WriteRow(out, [&](int c) { return fmaf(x.row(row)[c], scale[c], shift[c]); });
}

__global__ void UnaryKernel(Activation activation, Floats x, Floats out) {
  const int row = ThreadRow();
  if (row >= out.rows) return;
  WriteRow(out, [&](int c) { return Activate(x.row(row)[c], activation); });
}

__global__ void BinaryKernel(BinaryOp op, Floats a, Floats b, Floats out) {
  const int row = ThreadRow();
  if (row >= out.rows) return;
  WriteRow(out, [&](int c) { return ApplyBinary(op, a.row(row)[c], b.row(row)[c]); });
}

__global__ void RopeKernel(int head_dim, Floats x, Floats angles, Floats out) {
  const int row = ThreadRow();
  if (row >= out.rows) return;
  const int pairs = angles.channels / 2;
  const float* from = x.row(row);
  const float* cosines = angles.row(row);
  const float* sines = cosines + pairs;
  WriteRow(out, [&](int c) {
    const int i = c % head_dim;
    if (i >= 2 * pairs) return from[c];
    return i < pairs ? fmaf(from[c], cosines[i], -from[c + pairs] * sines[i])
                     : fmaf(from[c], cosines[i - pairs], from[c - pairs] * sines[i - pairs]);
  });
}

}  // namespace

void Embed(Stream& stream, const float* table, const int32_t* ids, int id_stride, Floats out) {
  Launch(stream, "Embed", EmbedKernel, ValueShape(out), table, ids, id_stride, out);
}

void Gather(Stream& stream, Floats x, const int32_t* indices, int index_stride, Floats out) {
  Launch(stream, "Gather", GatherKernel, ValueShape(out), x, indices, index_stride, out);
}

void Concat(Stream& stream, ConcatOp::Axis axis, Floats a, Floats b, Floats out) {
  Launch(stream, "Concat", axis == ConcatOp::Axis::kRows ? ConcatRowsKernel : ConcatChannelsKernel,
         ValueShape(out), a, b, out);
}

void Affine(Stream& stream, const float* scale, const float* shift, Floats x, Floats out) {
  Launch(stream, "Affine", AffineKernel, ValueShape(out), scale, shift, x, out);
}

void Unary(Stream& stream, Activation activation, Floats x, Floats out) {
  Launch(stream, "Unary", UnaryKernel, ValueShape(out), activation, x, out);
}

void Binary(Stream& stream, BinaryOp op, Floats a, Floats b, Floats out) {
  Launch(stream, "Binary", BinaryKernel, ValueShape(out), op, a, b, out);
}

void Rope(Stream& stream, int head_dim, Floats x, Floats angles, Floats out) {
  Launch(stream, "Rope", RopeKernel, ValueShape(out), head_dim, x, angles, out);
}

}  // namespace tessera::gpu
