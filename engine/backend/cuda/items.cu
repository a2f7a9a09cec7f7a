// Ops that need a statistic of each item. One kernel reduces segments of an item's rows, channel by
// channel; a second folds the segments and each group's channels. Segments depend only on the
// item's own size, so sums are taken in the same order in every batch.
#include "engine/backend/cuda/arithmetic.h"

namespace tessera::gpu {
namespace {

constexpr int kMostSegments = 128;
constexpr int kFewestSegmentRows = 128;

constexpr int Segments(int rows) {
  const int segments = DivideUp(rows, kFewestSegmentRows);
  return segments < kMostSegments ? segments : kMostSegments;
}

enum class Statistic : uint8_t { kMean, kVariance, kMaximum, kSumOfExponentials, kMagnitude };

// One statistic of each item and group of channels.
struct Reduction {
  Statistic statistic;
  const float* centers;  // [items, groups], subtracted first. May be null.
  float* results;        // [items, groups]
  int groups;
  int segments;     // Of the largest item.
  float* partials;  // [items, segments, channels]

  __device__ float identity() const { return statistic == Statistic::kMaximum ? -INFINITY : 0; }
  __device__ float Term(float x) const {
    if (statistic == Statistic::kVariance) return x * x;
    return statistic == Statistic::kSumOfExponentials ? expf(x) : x;
  }
  __device__ float operator()(float a, float b) const {
    if (statistic == Statistic::kMaximum) return Larger()(a, b);
    return statistic == Statistic::kMagnitude ? LargerMagnitude()(a, b) : a + b;
  }
};

__global__ void ReduceSegmentsKernel(Reduction reduction, Floats x) {
  const int item = static_cast<int>(blockIdx.x) / reduction.segments;
  const int segment = static_cast<int>(blockIdx.x) % reduction.segments;
  const Item placed = x.layout.items[item];
  const int rows = placed.extent.rows();
  if (segment >= Segments(rows)) return;
  const int segment_rows = DivideUp(rows, Segments(rows));
  const int end = min(rows, (segment + 1) * segment_rows);
  const auto channel = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x);

  float total = reduction.identity();
  if (channel < x.channels) {
    const int group = item * reduction.groups + channel / (x.channels / reduction.groups);
    const float center = reduction.centers == nullptr ? 0 : reduction.centers[group];
    for (int row = segment * segment_rows + threadIdx.y; row < end; row += blockDim.y) {
      total = reduction(total, reduction.Term(x.row(placed.first + row)[channel] - center));
    }
  }
  auto* column = Shared<float>() + threadIdx.x;
  column[threadIdx.y * blockDim.x] = total;
  __syncthreads();
  if (threadIdx.y != 0 || channel >= x.channels) return;
  for (unsigned y = 1; y < blockDim.y; ++y) total = reduction(total, column[y * blockDim.x]);
  reduction.partials[static_cast<int64_t>(blockIdx.x) * x.channels + channel] = total;
}

__global__ void FoldSegmentsKernel(Reduction reduction, Floats x) {
  const int item = static_cast<int>(blockIdx.x) / reduction.groups;
  const int width = x.channels / reduction.groups;
  const int rows = x.layout.items[item].extent.rows();
  const float* partials = reduction.partials +
                          static_cast<int64_t>(item) * reduction.segments * x.channels +
                          static_cast<int>(blockIdx.x) % reduction.groups * width;
  float total = reduction.identity();
  for (int i = Thread(); i < Segments(rows) * width; i += Threads()) {
    total = reduction(total, partials[i / width * x.channels + i % width]);
  }
  total = ReduceBlock(total, reduction);
  if (reduction.statistic == Statistic::kMean || reduction.statistic == Statistic::kVariance) {
    total /= static_cast<float>(max(rows, 1)) * static_cast<float>(width);
  }
  if (Thread() == 0) reduction.results[blockIdx.x] = total;
}

// Takes up to two statistics of a value, in the stream's scratch memory.
class Reducer {
 public:
  Reducer(Stream& stream, const Floats& x, int most_rows, int groups)
      : stream_(stream), x_(x), groups_(groups), segments_(std::max(Segments(most_rows), 1)) {
    const size_t partials = static_cast<size_t>(x.layout.count) * segments_ * x.channels;
    partials_ = reinterpret_cast<float*>(stream.Scratch((partials + 2 * count()) * sizeof(float)));
    if (partials_ != nullptr) unused_ = partials_ + partials;
  }

  // Returns [items, groups] results, which go to `results` if that is given.
  const float* Take(Statistic statistic, const float* centers = nullptr, float* results = nullptr) {
    if (!stream_.ok()) return nullptr;
    Reduction reduction{statistic, centers, unused_, groups_, segments_, partials_};
    if (results != nullptr) reduction.results = results;
    unused_ += count();
    const int across = std::min<int>(kWarp, std::bit_ceil<unsigned>(x_.channels));
    Launch(stream_, "ReduceSegments", ReduceSegmentsKernel,
           {dim3(x_.layout.count * segments_, DivideUp(x_.channels, across)),
            dim3(across, kBlockThreads / across), kBlockThreads * sizeof(float)},
           reduction, x_);
    const int threads = x_.channels / groups_ > kWarp ? kBlockThreads : kWarp;
    Launch(stream_, "FoldSegments", FoldSegmentsKernel,
           {dim3(count()), dim3(threads), kReduceBytes}, reduction, x_);
    return reduction.results;
  }

 private:
  int count() const { return x_.layout.count * groups_; }

  Stream& stream_;
  Floats x_;
  int groups_;
  int segments_;
  float* partials_;
  float* unused_ = nullptr;
};

__global__ void NormKernel(NormWeights norm, const float* means, const float* variances, Floats x,
                           Floats out) {
  const int row = ThreadRow();
  if (row >= out.rows) return;
  const int first_group = ItemOf(out.layout, row) * norm.groups;
  const int width = x.channels / norm.groups;
  WriteRow(out, [&](int c) {
    const int group = first_group + c / width;
    return MakeMoments(means == nullptr ? 0 : means[group], variances[group], norm.epsilon)
        .Normalize(x.row(row)[c], norm.gain[c], norm.bias == nullptr ? 0 : norm.bias[c]);
  });
}

__global__ void SoftmaxKernel(const float* maxima, const float* sums, Floats x, Floats out) {
  const int row = ThreadRow();
  if (row >= out.rows) return;
  const int item = ItemOf(out.layout, row);
  WriteRow(out, [&](int c) { return expf(x.row(row)[c] - maxima[item]) / sums[item]; });
}

__global__ void RoundKernel(const float* magnitudes, float levels, Floats x, Bytes out) {
  const int row = ThreadRow();
  const int channel = 4 * (static_cast<int>(blockIdx.y) * Threads() + Thread());
  if (row >= out.rows || channel >= out.stride) return;
  const Rounding rounding(magnitudes[ItemOf(out.layout, row)], levels);
  ptx::StoreVector(out.row(row) + channel,
                   rounding.Pack(LoadQuad(x.row(row), channel, x.channels)));
  if (channel == 0) out.scales[row] = rounding.scale();
}

}  // namespace

void NormItems(Stream& stream, NormWeights norm, Floats x, int most_rows, Floats out) {
  Reducer reducer(stream, x, most_rows, norm.groups);
  const float* means = norm.centered ? reducer.Take(Statistic::kMean) : nullptr;
  const float* variances = reducer.Take(Statistic::kVariance, means);
  Launch(stream, "NormItems", NormKernel, ValueShape(out), norm, means, variances, x, out);
}

void SoftmaxItems(Stream& stream, Floats x, int most_rows, Floats out) {
  Reducer reducer(stream, x, most_rows, 1);
  const float* maxima = reducer.Take(Statistic::kMaximum);
  const float* sums = reducer.Take(Statistic::kSumOfExponentials, maxima);
  Launch(stream, "SoftmaxItems", SoftmaxKernel, ValueShape(out), maxima, sums, x, out);
}

void Mean(Stream& stream, Floats x, int most_rows, Floats out) {
  Reducer(stream, x, most_rows, x.channels).Take(Statistic::kMean, nullptr, out.data);
}

void RoundItems(Stream& stream, bool is_unsigned, Floats x, int most_rows, Bytes out) {
  const float* magnitudes = Reducer(stream, x, most_rows, 1).Take(Statistic::kMagnitude);
  Launch(stream, "RoundItems", RoundKernel, ValueShape(out.rows, out.stride), magnitudes,
         is_unsigned ? 255.0F : 127.0F, x, out);
}

}  // namespace tessera::gpu
