// The launchers of all kernels, and the plain views of device memory that they take. Each queues
// its work on the stream and returns. ops.h defines what they compute.
//
// nvcc compiles this header, so it stays clear of Abseil.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/backend/cuda/stream.h"
#include "engine/graph/ops.h"

namespace tessera::gpu {

// Rows of int8 values and of packed weights are padded with zeros to a multiple of this.
inline constexpr int kChannelMultiple = 16;

// Item and CachedItem mirror ItemRows and CacheItem of backend.h.
struct Item {
  int32_t first;
  Extent extent;
};
struct CachedItem {
  int32_t first_page;
  int32_t length;
};

struct Items {
  const Item* items = nullptr;
  int count = 0;
};

// Float32 or int32 values. A slice may start at any channel, so rows are only 4-byte aligned.
struct Floats {
  float* data = nullptr;
  int rows = 0;
  int channels = 0;
  int stride = 0;
  Items layout;

  constexpr float* row(int64_t index) const { return data + index * stride; }
};

// Rounded values, 16-byte aligned. Where an item has one scale, each of its rows repeats it.
struct Bytes {
  int8_t* data = nullptr;
  float* scales = nullptr;
  int rows = 0;
  int stride = 0;
  Items layout;

  constexpr int8_t* row(int64_t index) const { return data + index * stride; }
};

// The rotation of quantization.h for one width. The default is none.
struct Rotation {
  const float* signs = nullptr;
  int block = 1;
  float norm = 1;
};

// elementwise.cu

void Embed(Stream& stream, const float* table, const int32_t* ids, int id_stride, Floats out);
void Gather(Stream& stream, Floats x, const int32_t* indices, int index_stride, Floats out);
void Concat(Stream& stream, ConcatOp::Axis axis, Floats a, Floats b, Floats out);
void Affine(Stream& stream, const float* scale, const float* shift, Floats x, Floats out);
void Unary(Stream& stream, Activation activation, Floats x, Floats out);
void Binary(Stream& stream, BinaryOp op, Floats a, Floats b, Floats out);
void Rope(Stream& stream, int head_dim, Floats x, Floats angles, Floats out);

// grids.cu

struct DepthwiseFilter {
  const float* weight;
  const float* bias;
  Window window;
  Activation activation;
};

void Unfold(Stream& stream, Window window, Floats x, Floats out);
void DepthwiseConv(Stream& stream, DepthwiseFilter filter, Floats x, Floats out);
void MaxPool(Stream& stream, Window window, Floats x, Floats out);
// `residual` may be empty.
void Resize(Stream& stream, ResizeOp::Filter filter, Floats x, Floats residual, Floats out);

// rows.cu: statistics over one row.

struct NormWeights {
  const float* gain;
  const float* bias;  // May be null.
  bool centered;
  int groups;
  float epsilon;
};

void NormRows(Stream& stream, NormWeights norm, Floats x, Floats out);
void SoftmaxRows(Stream& stream, Floats x, Floats out);
void RoundRows(Stream& stream, Rotation rotation, Floats x, Bytes out);
void RoundNormRows(Stream& stream, NormWeights norm, Rotation rotation, Floats x, Bytes out);
void RoundBinary(Stream& stream, BinaryOp op, Rotation rotation, Floats a, Floats b, Bytes out);

// items.cu: statistics over one item. `most_rows` is the size of the largest.

void NormItems(Stream& stream, NormWeights norm, Floats x, int most_rows, Floats out);
void SoftmaxItems(Stream& stream, Floats x, int most_rows, Floats out);
void Mean(Stream& stream, Floats x, int most_rows, Floats out);
void RoundItems(Stream& stream, bool is_unsigned, Floats x, int most_rows, Bytes out);

// gemm_float.cu and gemm_int8.cu. A linear op is a convolution with the default window.

// What becomes of a product's sums.
struct Epilogue {
  const float* weight_scales = nullptr;  // Null in float32.
  const float* bias = nullptr;           // May be null.
  Floats residual;                       // May be empty.
  Activation activation = Activation::kNone;
  Floats out;
};

// `weight` is [outputs, taps * x.channels], with each row padded.
void MultiplyFloat(Stream& stream, Floats x, Window window, const float* weight, Epilogue epilogue);
// `weight` is [outputs, taps, x.stride].
void MultiplyInt8(Stream& stream, Bytes x, bool is_unsigned, Window window, const int8_t* weight,
                  Epilogue epilogue);
// Applies the epilogue to [epilogue.out.rows, sum_stride] sums that cuBLASLt has computed.
void Dequantize(Stream& stream, const int32_t* sums, int sum_stride, const float* row_scales,
                Epilogue epilogue);

// attention.cu and kv_write.cu

// One layer of a cache. kv_pages.h says how its bytes are arranged.
struct PagedCache {
  std::byte* pool = nullptr;
  const CachedItem* items = nullptr;
  const int32_t* pages = nullptr;
  CacheSlot slot;
  Rotation rotation;  // Of each head, in int8.
};

struct AttentionSettings {
  int heads;
  int kv_heads;
  int head_dim;
  int value_dim;
  float scale;
  bool causal;
  int window;
  float soft_cap;
  const float* relative_bias;  // May be null.
  int bias_reach;
  bool allow_half;
};

// Keys and values come from the cache if it has items, and from the two views if not.
struct KeySource {
  Floats keys;
  Floats values;
  PagedCache cache;
};

void KvWrite(Stream& stream, Floats keys, Floats values, PagedCache cache);
void Attention(Stream& stream, AttentionSettings settings, Floats queries, KeySource source,
               Floats out);

}  // namespace tessera::gpu
