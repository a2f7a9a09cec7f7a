#include "engine/weights/config.h"

#include <cmath>

#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using enum absl::StatusCode;

Config Parsed(std::string_view text) { return Config::Parse(text, "config.json").value(); }

TEST(ConfigTest, ReadsValuesListsAndChildren) {
  const Config config = Parsed(R"({"width": 512.0, "eps": 1e-6, "act": "gelu", "tied": false,
      "eos": 2, "depths": [3, 4], "none": null, "rope": {"factor": 2}, "parts": [{"id": 7}]})");
  EXPECT_EQ(config.Size("width"), 512);
  EXPECT_EQ(config.Float("eps"), 1e-6);
  EXPECT_EQ(config.String("act"), "gelu");
  EXPECT_FALSE(config.Bool("tied", true));
  EXPECT_THAT(config.Ints("eos"), ElementsAre(2));
  EXPECT_THAT(config.Ints("depths"), ElementsAre(3, 4));
  EXPECT_EQ(config.Int("none", 9), 9);
  EXPECT_EQ(config.Child("rope").Float("factor"), 2);
  EXPECT_EQ(config.Child("absent").Int("key", 5), 5);
  EXPECT_EQ(config.Children("parts").at(0).Int("id"), 7);
  EXPECT_OK(config.status());
}

TEST(ConfigTest, ErrorsNameTheFileTheKeyAndTheValue) {
  const auto error = [](void (*read)(const Config&)) {
    const Config config = Parsed(R"({"a": {"b": "x"}, "n": [1, 2.5], "big": 3e9, "zero": 0})");
    read(config);
    config.Int("a later error");
    return std::string(config.status().message());
  };
  EXPECT_EQ(error([](const Config& c) { c.Int("gone"); }), "config.json: gone is missing");
  EXPECT_EQ(error([](const Config& c) { EXPECT_EQ(c.Child("a").Float("b", 4), 1); }),
            R"(config.json: a.b must be a number, not "x")");
  EXPECT_EQ(error([](const Config& c) { c.Ints("n"); }),
            "config.json: n[1] must be a 32-bit integer, not 2.5");
  EXPECT_EQ(error([](const Config& c) { c.Int("big"); }),
            "config.json: big must be a 32-bit integer, not 3000000000.0");
  EXPECT_EQ(error([](const Config& c) { EXPECT_EQ(c.Size("zero"), 1); }),
            "config.json: zero must be positive, not 0");
  EXPECT_EQ(error([](const Config& c) { c.Child("zero"); }),
            "config.json: zero must be an object, not 0");
  EXPECT_EQ(error([](const Config& c) { c.Child("a").Refuse("b", "use y"); }),
            R"(config.json: a.b = "x" is not supported: use y)");
}

TEST(ConfigTest, ReadsWhatPythonAndEditorsWrite) {
  const Config config = Parsed(
      "\xEF\xBB\xBF{\r\n"
      R"("z": 1, "limit": [Infinity, -Infinity], "nan": NaN, "text": "\\\" NaN", "z": 2})");
  EXPECT_THAT(config.Keys(), ElementsAre("z", "limit", "nan", "text"));
  EXPECT_EQ(config.Int("z"), 2);
  EXPECT_THAT(config.Floats("limit"), ElementsAre(INFINITY, -INFINITY));
  EXPECT_TRUE(std::isnan(config.Float("nan")));
  EXPECT_EQ(config.String("text"), R"(\" NaN)");
}

TEST(ConfigTest, ReadsALargeTable) {
  constexpr int kLabels = 100'000;
  std::string text = R"({"last": 0)";
  for (int i = 0; i < kLabels; ++i) text += Cat(R"(, ")", i, R"(": )", i);
  const Config config = Parsed(text + "}");
  for (int i = 0; i < kLabels; ++i) ASSERT_EQ(config.Int(Cat(i)), i);
}

TEST(ConfigTest, RefusesWhatIsNotAnObject) {
  EXPECT_THAT(Config::Parse("{\n\"a\": }", "x.json"), FailsWith(kInvalidArgument, "line 2"));
  EXPECT_THAT(Config::Parse("", "x.json"), FailsWith(kInvalidArgument, "x.json: not valid JSON"));
  EXPECT_THAT(Config::Parse("[]", "x.json"), FailsWith(kInvalidArgument, "a JSON object"));
  EXPECT_THAT(Config::Parse(std::string(1 << 20, '['), "x.json"),
              FailsWith(kInvalidArgument, "nested more than 128"));
}

TEST(ConfigTest, AnAbsentFileIsOptionalButABrokenLinkIsNot) {
  const TemporaryFolder folder;
  EXPECT_THAT(Config::Load(folder.path() / "a.json"), FailsWith(kNotFound, "a.json"));
  EXPECT_OK(Config::LoadIfPresent(folder.path() / "a.json"));
  std::filesystem::create_symlink("nowhere", folder.path() / "a.json");
  EXPECT_THAT(Config::LoadIfPresent(folder.path() / "a.json"), FailsWith(kNotFound, "a.json"));
}

}  // namespace
}  // namespace tessera::testing
