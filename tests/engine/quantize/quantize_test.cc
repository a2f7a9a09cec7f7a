#include "engine/quantize/quantize.h"

#include <algorithm>
#include <cmath>

#include "engine/runtime/runner.h"
#include "engine/tasks/load_model.h"
#include "engine/weights/weight_tape.h"
#include "tests/support/backends/backends.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

namespace fs = std::filesystem;

Backend& Cpu() { return TestBackend(BackendNames().front()); }

std::vector<std::string> TinyModels() {
  std::vector<std::string> names;
  for (const fs::path& folder : fs::directory_iterator(TestData("models"))) {
    names.push_back(folder.filename());
  }
  std::ranges::sort(names);
  return names;
}

std::vector<float> ValuesOf(const StoredTensor& tensor) {
  std::vector<float> values(tensor.size());
  tensor.Read(0, values);
  return values;
}

double RelativeError(std::span<const float> values, std::span<const float> exact) {
  double error = 0;
  double norm = 1e-30;
  for (size_t i = 0; i < exact.size(); ++i) {
    error += std::pow(values[i] - exact[i], 2);
    norm += std::pow(exact[i], 2);
  }
  return std::sqrt(error / norm);
}

// The weights of each product as the engine multiplies them: integers, unless it stays in float.
absl::StatusOr<std::vector<std::pair<std::string, std::vector<float>>>> ProductWeights(
    const fs::path& folder) {
  TESSERA_ASSIGN_OR_RETURN(const Checkpoint weights, OpenCheckpoint(folder));
  TESSERA_ASSIGN_OR_RETURN(const auto model, CompileModel(folder, weights, Cpu(), {}));
  std::vector<std::pair<std::string, std::vector<float>>> products;
  for (const auto& [name, runner] : model->runners()) {
    for (const Node& node : runner->graph().nodes) {
      const LinearOp* linear = LinearOf(node.op);
      if (linear == nullptr) continue;
      const Quantization input = runner->graph().Producer(node.inputs[0]).quantization;
      std::vector<float>& values =
          products.emplace_back(node.name, linear->weight.ReadAll()).second;
      std::vector<int8_t> bytes(linear->weight.columns());
      for (size_t at = 0; at < values.size() && input != Quantization::kNone; at += bytes.size()) {
        const std::span row(&values[at], bytes.size());
        if (input == Quantization::kRotatedRows) Rotate(row);
        RoundToInt8(row, bytes);
        std::ranges::copy(bytes, row.begin());
      }
    }
  }
  return products;
}

class StorageTest : public ::testing::TestWithParam<std::string> {
 protected:
  const fs::path source_ = TestData("models") / GetParam();
  const TemporaryFolder folder_;
};

INSTANTIATE_TEST_SUITE_P(, StorageTest, ::testing::ValuesIn(TinyModels()));

TEST_P(StorageTest, AQuantizedModelHasTheSameProducts) {
  ASSERT_OK(QuantizeModel(source_, folder_.path(), Cpu()));

  ASSERT_OK_AND_ASSIGN(const Checkpoint original, OpenCheckpoint(source_));
  ASSERT_OK_AND_ASSIGN(const Checkpoint restored, OpenCheckpoint(folder_.path()));
  for (const auto& [name, tensor] : restored) {
    ASSERT_EQ(tensor.shape, original.at(name).shape) << name;
    EXPECT_LT(RelativeError(ValuesOf(tensor), ValuesOf(original.at(name))), 0.02) << name;
  }

  ASSERT_OK_AND_ASSIGN(const auto expected, ProductWeights(source_));
  ASSERT_OK_AND_ASSIGN(const auto products, ProductWeights(folder_.path()));
  ASSERT_EQ(products.size(), expected.size());
  for (size_t i = 0; i < products.size(); ++i) {
    const auto& [name, values] = products[i];
    // These come from several tensors, from part of one, or from a run of the model.
    const bool derived = std::ranges::any_of(
        std::array{"linear_c", "lay1", "vocabulary"},
        [&name = name](const char* part) { return name.find(part) != std::string::npos; });
    if (name == "mean vocabulary row") continue;  // Any row will do: the head makes up for it.
    // A weight of half its row's largest is a tie, which a batch norm's factor tips either way.
    const double ties =
        GetParam().starts_with("resnet") || GetParam().starts_with("detr") ? 1e-3 : 0;
    EXPECT_LE(RelativeError(values, expected[i].second), derived ? 0.02 : ties) << name;
  }
}

TEST_P(StorageTest, ALoadedModelMapsTheCacheAndNotTheCheckpoint) {
  const LoadOptions options = {.cache_folder = folder_.path(), .cache_bytes = 1 << 30};
  for (const char* start : {"cold", "warm"}) {
    ASSERT_OK_AND_ASSIGN(const auto model, LoadModel(source_, Cpu(), options));
    const std::string maps = ReadBytes("/proc/self/maps");
    EXPECT_THAT(maps, ::testing::HasSubstr(fs::canonical(folder_.path()).string())) << start;
    EXPECT_THAT(maps, ::testing::Not(::testing::HasSubstr("model.safetensors"))) << start;
    EXPECT_GT(Cpu().weight_tape()->MappedBytes(), 0) << start;
  }
  EXPECT_EQ(Cpu().weight_tape()->MappedBytes(), 0);
}

}  // namespace
}  // namespace tessera::testing
