#include "engine/weights/checkpoint.h"

#include <cmath>
#include <numeric>
#include <random>

#include "engine/weights/config.h"
#include "engine/weights/formats.h"
#include "engine/weights/pickle.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAreArray;
using enum absl::StatusCode;
using namespace std::string_literals;

fs::path Saved(std::string_view name) { return TestData("checkpoint_formats") / name; }

std::vector<float> Values(const StoredTensor& tensor, int first = 0) {
  std::vector<float> values(tensor.size() - first);
  tensor.Read(first, values);
  return values;
}

std::string Safetensors(std::string_view header, std::string_view data) {
  const uint64_t size = header.size();
  return Cat(std::string_view(reinterpret_cast<const char*>(&size), sizeof(size)), header, data);
}

absl::StatusOr<Checkpoint> OpenFiles(const std::map<std::string, std::string>& files) {
  const TemporaryFolder folder;
  for (const auto& [name, bytes] : files) WriteBytes(folder.path() / name, bytes);
  return OpenCheckpoint(folder.path());
}

class FormatTest : public ::testing::TestWithParam<const char*> {};

TEST_P(FormatTest, GivesPyTorchsValuesAndRunsNoCode) {
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, OpenCheckpoint(Saved(GetParam())));
  ASSERT_OK_AND_ASSIGN(const Config expected, Config::Load(Saved("expected.json")));
  ASSERT_EQ(checkpoint.size(), expected.Keys().size() + 1);
  for (const std::string& name : expected.Keys()) {
    const StoredTensor& tensor = checkpoint.at(name);
    EXPECT_EQ(tensor.shape, expected.Child(name).Int64s("shape")) << name;
    EXPECT_THAT(Values(tensor), ElementsAreArray(expected.Child(name).Floats("values"))) << name;
  }
  EXPECT_EQ(Values(checkpoint.at("bfloat16"), 4)[0], Values(checkpoint.at("bfloat16"))[4]);
  EXPECT_EQ(checkpoint.at("positions").type, StoredType::kOther);
  EXPECT_THAT(checkpoint.at("positions").type_name, ::testing::AnyOf("I64", "LongStorage"));
  EXPECT_FALSE(fs::exists("pickled-code-ran"));
}

INSTANTIATE_TEST_SUITE_P(All, FormatTest,
                         ::testing::Values("safetensors", "safetensors_shards", "zip", "zip_shards",
                                           "legacy", "training", "training_legacy"),
                         [](const auto& test) { return test.param; });

TEST(CheckpointTest, TiedTensorsShareTheirBytes) {
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, OpenCheckpoint(Saved("zip")));
  EXPECT_EQ(checkpoint.at("embedding").data, checkpoint.at("tied").data);
}

TEST(CheckpointTest, WidensEveryHalfExactly) {
  std::vector<uint16_t> halves(1 << 16);
  std::iota(halves.begin(), halves.end(), 0);
  const std::string_view bytes(reinterpret_cast<const char*>(halves.data()), 2 * halves.size());
  const char* odd_header = R"({"x": {"dtype":"F16","shape":[65536],"data_offsets":[0,131072]}} )";
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint,
                       OpenFiles({{"model.safetensors", Safetensors(odd_header, bytes)}}));
  const std::vector<float> values = Values(checkpoint.at("x"));
  for (const int half : halves) {
    const int exponent = (half >> 10) & 31;
    const int fraction = half & 1023;
    const float magnitude = std::abs(values[half]);
    ASSERT_EQ(std::signbit(values[half]), half >= 0x8000);
    if (exponent == 31) {
      ASSERT_TRUE(fraction == 0 ? std::isinf(magnitude) : std::isnan(magnitude)) << half;
    } else {
      ASSERT_EQ(magnitude, exponent == 0 ? std::ldexp(fraction, -24)
                                         : std::ldexp(1024 + fraction, exponent - 25));
    }
  }
}

TEST(CheckpointTest, ChecksSafetensorsRanges) {
  const auto open = [](const char* shape, const char* range) {
    const std::string header =
        Cat(R"({"w": {"dtype": "F32", "shape": )", shape, R"(, "data_offsets": )", range, "}}");
    return OpenFiles({{"model.safetensors", Safetensors(header, "12345678")}});
  };
  EXPECT_OK(open("[2]", "[0, 8]"));
  for (const char* range : {"[4, 12]", "[-4, 4]", "[8, 0]", "[0]"}) {
    EXPECT_THAT(open("[2]", range), FailsWith(kInvalidArgument, "tensor w: data_offsets"));
  }
  for (const char* shape : {"[3]", "[-1, -2]", "[4611686018427387906]"}) {
    EXPECT_THAT(open(shape, "[0, 8]"), FailsWith(kInvalidArgument, "does not match its 8 bytes"));
  }
}

TEST(CheckpointTest, NamesWhatIsWrongWithAFolder) {
  const std::string whole = ReadBytes(Saved("safetensors/model.safetensors"));
  const auto indexed = [&](const char* shard) {
    return OpenFiles({{"model.safetensors.index.json",
                       Cat(R"({"weight_map": {"x": "a.safetensors", "y": ")", shard, R"("}})")},
                      {"a.safetensors", whole},
                      {"b.safetensors", whole}});
  };
  EXPECT_THAT(indexed("../a.safetensors"), FailsWith(kInvalidArgument, "outside the model's"));
  EXPECT_THAT(indexed("/a.safetensors"), FailsWith(kInvalidArgument, "outside the model's"));
  EXPECT_THAT(indexed("c.safetensors"), FailsWith(kNotFound, "c.safetensors"));
  EXPECT_THAT(indexed("b.safetensors"), FailsWith(kInvalidArgument, "in another shard"));
  EXPECT_THAT(OpenFiles({{"model-00001-of-00002.safetensors", whole}}),
              FailsWith(kNotFound, "no weights"));
  EXPECT_THAT(OpenFiles({{"a.pth", ""}, {"b.pth", ""}}),
              FailsWith(kInvalidArgument, "a.pth, b.pth"));
  EXPECT_THAT(OpenFiles({{"model.safetensors", "version https://git-lfs.github.com/spec/v1\n"}}),
              FailsWith(kInvalidArgument, "git lfs pull"));
  EXPECT_THAT(OpenFiles({{"pytorch_model.bin", "<html>"}}),
              FailsWith(kInvalidArgument, "not a PyTorch file"));
  EXPECT_OK(OpenFiles({{"model.safetensors", whole}, {"pytorch_model.bin", "not read"}}));
}

TEST(CheckpointTest, ChecksAPyTorchViewAgainstItsStorage) {
  const std::string whole = ReadBytes(Saved("legacy/pytorch_model.bin"));
  const std::string view = "K\0K\4K\6"s;  // The first tensor: offset 0, shape (4, 6).
  std::string shifted = whole;
  shifted.at(whole.find(view) + 1) = 1;
  EXPECT_THAT(OpenFiles({{"a.pth", shifted}}),
              FailsWith(kInvalidArgument, "[4, 6] at offset 1 runs past its storage of 96 bytes"));

  const std::string expanded = "K\3K\2\x86";  // Shape (3, 2), whose last stride is 0.
  std::string huge = whole;
  huge.replace(whole.rfind(expanded), expanded.size(), "K\3J\xFF\xFF\xFF\x7F\x86");
  EXPECT_THAT(OpenFiles({{"a.pth", huge}}), FailsWith(kInvalidArgument, "twice the size"));
}

TEST(CheckpointTest, BoundsAPicklesWork) {
  const std::string endless = Cat("N", std::string(5'000'000, 'q'));
  const std::string bytes = endless + endless;
  ByteReader in(bytes);
  EXPECT_THAT(ReadPickle(in), FailsWith(kInvalidArgument, "more than 4000000 operations"));
}

TEST(CheckpointTest, ADamagedFileIsRefusedOrStaysInBounds) {
  std::mt19937 random(1);
  for (const std::string name : {"safetensors/model.safetensors", "zip/pytorch_model.bin",
                                 "training/last.pth", "training_legacy/last.pth"}) {
    const auto read = name.ends_with("safetensors") ? ReadSafetensors : ReadPyTorch;
    const std::string whole = ReadBytes(Saved(name));
    for (int trial = 0; trial < 1000; ++trial) {
      const std::string cut = whole.substr(0, random() % whole.size());
      ASSERT_FALSE(read({.bytes = cut}).ok()) << name << " cut to " << cut.size();

      std::string changed = whole;
      changed[random() % whole.size()] = static_cast<char>(random());
      const auto owner = std::make_shared<int>();
      for (const auto& [key, tensor] : read({owner, changed}).value_or(Checkpoint())) {
        const bool is_copy = tensor.data.owner_before(owner) || owner.owner_before(tensor.data);
        if (tensor.type == StoredType::kOther || is_copy) continue;
        const ptrdiff_t start = reinterpret_cast<const char*>(tensor.data.get()) - changed.data();
        ASSERT_GE(start, 0) << name;
        ASSERT_LE(start + tensor.size() * SizeOf(tensor.type), changed.size()) << name;
      }
    }
  }
}

}  // namespace
}  // namespace tessera::testing
