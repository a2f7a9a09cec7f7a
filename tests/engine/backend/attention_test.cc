#include <algorithm>
#include <cstring>
#include <numeric>

#include "tests/engine/backend/op_test.h"

namespace tessera::testing {
namespace {

// Back ends may round the operands of int8 attention to 8 significant bits.
constexpr float kHalfRounding = 4.0F / 256;

struct Shape {
  int heads;
  int kv_heads;
  AttentionOptions options;

  int query_channels() const { return heads * options.head_dim; }
  int key_channels() const { return kv_heads * options.head_dim; }
  int channels() const { return query_channels() + 2 * key_channels(); }
  Value Queries(Value x) const { return Slice(x, 0, query_channels()); }
  KeysAndValues Keys(Value x) const {
    return {Slice(x, query_channels(), key_channels()),
            Slice(x, query_channels() + key_channels(), key_channels())};
  }
};

class AttentionTest : public OpTest {
 protected:
  std::vector<Shape> Shapes(bool causal) {
    return {
        {4, 2, {.head_dim = 12, .causal = causal}},
        {3, 1, {.head_dim = 64, .causal = causal, .window = causal ? 21 : 0, .soft_cap = 2}},
        {2,
         2,
         {.head_dim = 8, .scale = 1, .causal = causal, .relative_bias = random.Vector(2 * 11, 3)}},
        {1, 1, {.head_dim = 80, .causal = causal}}};
  }
};
TESSERA_ON_EVERY_BACKEND(AttentionTest);

// Sequences with pages scattered over a pool that starts out as NaNs.
class PagedSequences {
 public:
  PagedSequences(Runner& runner, int cache, int sequences, int longest)
      : runner_(runner), cache_(cache), lengths_(sequences), pages_(sequences) {
    const size_t page_bytes = runner.graph().PageBytes(cache);
    const int per_sequence = DivideUp(longest, kPageTokens);
    for (int page = per_sequence * sequences - 1; page >= 0; --page) {
      pages_[page % sequences].push_back(static_cast<int32_t>(page * page_bytes / kPageAlignment));
    }
    const size_t bytes = page_bytes * per_sequence * sequences;
    pool_ = runner.backend().Allocate(bytes).value();
    runner.backend().Upload(pool_->data(), bytes,
                            [&](std::byte* to) { std::memset(to, 0xFF, bytes); });
  }

  // Appends the next `counts[i]` rows of `inputs[i]`, and their results to `outputs[i]`.
  void Step(const std::vector<HostTensor>& inputs, const std::vector<int>& counts,
            std::vector<std::vector<float>>& outputs) {
    std::vector<InputRows> rows(inputs.size());
    std::vector<BatchItem> batch(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      rows[i] = {{1, counts[i]}, inputs[i].floats().data() + lengths_[i] * inputs[i].channels()};
      lengths_[i] += counts[i];
      batch[i].inputs = {&rows[i], 1};
      batch[i].caches[cache_] = {pages_[i], lengths_[i]};
    }
    const auto results = Run(runner_, batch);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (results[i].empty()) continue;
      std::ranges::copy(results[i][0].floats(), std::back_inserter(outputs[i]));
    }
  }

  std::vector<std::vector<HostTensor>> Run(Runner& runner, const std::vector<BatchItem>& batch) {
    EXPECT_OK(runner.Start(batch, pool_->data()));
    runner.RunToEnd();
    return runner.TakeOutputs().value();
  }
  CacheUse Use(int sequence) const { return {pages_[sequence], lengths_[sequence]}; }

 private:
  Runner& runner_;
  int cache_;
  std::vector<int> lengths_;
  std::vector<std::vector<int32_t>> pages_;
  std::unique_ptr<Buffer> pool_;
};

TEST_P(AttentionTest, ItemsDoNotSeeTheirNeighbours) {
  for (const bool causal : {false, true}) {
    for (const Shape& shape : Shapes(causal)) {
      const Graph graph = GraphOf(shape.channels(), [&](Value x) {
        return Attention(shape.Queries(x), shape.Keys(x), shape.options);
      });
      const Items items = RandomItems({{1, 1}, {1, 17}, {1, 0}, {1, 65}}, shape.channels(), 2);
      Check(graph, items, Precision::kFloat32, 10 * kFloatRounding);
      Check(graph, items, Precision::kInt8, kHalfRounding);
    }
  }
}

TEST_P(AttentionTest, FewQueriesOverSeveralRunsOfWiderValues) {
  const Graph graph = GraphOf(2 * 16 + 2 * 16 + 2 * 72, [&](Value x) {
    const Value queries = RowsFrom(Slice(x, 0, 32), 0, x.builder->Fixed({1, 7}));
    return Attention(queries, {Slice(x, 32, 32), Slice(x, 64, 144)}, {.head_dim = 16});
  });
  Check(graph, RandomItems({{1, 530}, {1, 256}}, 208, 3), Precision::kFloat32, 10 * kFloatRounding);
}

TEST_P(AttentionTest, CachedResultsDoNotDependOnChunks) {
  for (const Precision precision : {Precision::kFloat32, Precision::kInt8}) {
    for (const Shape& shape : Shapes(/*causal=*/true)) {
      const Graph graph = GraphOf(shape.channels(), [&](Value x) {
        const CacheSlot slot = WriteCache(kSelfCache, 1, shape.Keys(x), shape.options.head_dim);
        return Attention(shape.Queries(x), slot, shape.options);
      });
      ASSERT_OK_AND_ASSIGN(const auto runner, Runner::Create(graph, backend(), {precision}));
      SCOPED_TRACE(PrintGraph(runner->graph()));
      const std::vector inputs = {random.Tensor({1, 270}, shape.channels(), 2),
                                  random.Tensor({1, 19}, shape.channels(), 2)};

      std::vector<std::vector<float>> whole(2);
      PagedSequences(*runner, kSelfCache, 2, 270).Step(inputs, {270, 19}, whole);
      std::vector<std::vector<float>> chunked(2);
      PagedSequences sequences(*runner, kSelfCache, 2, 270);
      for (const std::vector<int>& counts :
           {std::vector{1, 0}, {15, 1}, {239, 15}, {1, 1}, {1, 0}, {13, 2}}) {
        sequences.Step(inputs, counts, chunked);
      }

      for (int i = 0; i < 2; ++i) {
        const auto tensor = [&](const std::vector<float>& values) {
          return HostTensor::OfFloats(values, inputs[i].extent(), shape.query_channels());
        };
        EXPECT_TRUE(IsNear(tensor(whole[i]), SlowRun(runner->graph(), {inputs[i]})[0],
                           precision == Precision::kInt8 ? kHalfRounding : 10 * kFloatRounding));
        EXPECT_TRUE(HasSameBits(tensor(chunked[i]), tensor(whole[i])));
      }
    }
  }
}

TEST_P(AttentionTest, BeamsShareTheEncodersPages) {
  const Shape shape{2, 2, {.head_dim = 16}};
  CacheSlot slot;
  Builder encoder;
  slot = WriteCache(kCrossCache, 0, shape.Keys(encoder.Input(ElementType::kFloat32, 96)), 16);
  const Graph decoder = GraphOf(32, [&](Value x) { return Attention(x, slot, shape.options); });
  ASSERT_OK_AND_ASSIGN(const auto writer,
                       Runner::Create(encoder.Finish({}).value(), backend(), {}));
  ASSERT_OK_AND_ASSIGN(const auto reader, Runner::Create(decoder, backend(), {}));
  PagedSequences sources(*writer, kCrossCache, 2, 21);
  std::vector<std::vector<float>> none(2);
  sources.Step({random.Tensor({1, 21}, 96, 2), random.Tensor({1, 21}, 96, 2)}, {21, 21}, none);

  const HostTensor queries = random.Tensor({1, 9}, 32, 2);
  std::vector<InputRows> rows(9);
  std::vector<BatchItem> beams(9);
  for (int i = 0; i < 9; ++i) {
    rows[i] = {{1, 1}, queries.row(i).data()};
    beams[i].inputs = {&rows[i], 1};
    beams[i].caches[kCrossCache] = sources.Use(i < 7 ? 0 : 1);
  }
  const Items together = sources.Run(*reader, beams);
  for (int i = 0; i < 9; ++i) {
    EXPECT_TRUE(HasSameBits(together[i][0], sources.Run(*reader, {beams[i]})[0][0])) << i;
  }
}

}  // namespace
}  // namespace tessera::testing
