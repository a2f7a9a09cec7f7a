#include "server/config/config.h"

#include <algorithm>

#include "server/config/text_file.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

std::pair<const Setting*, std::string> Flag(std::string_view name, std::string value) {
  return {&*std::ranges::find(Settings(), name, &Setting::name), std::move(value)};
}

class ConfigTest : public ::testing::Test {
 protected:
  absl::StatusOr<ServerConfig> Read(std::string_view json, ServerFlags flags = {}) {
    flags.config_file = base() / "tessera.json";
    WriteBytes(flags.config_file, json);
    return MakeServerConfig(flags);
  }
  const std::filesystem::path& base() const { return folder_.path(); }

 private:
  TemporaryFolder folder_;
};

TEST_F(ConfigTest, DefaultsListenOnLoopbackInInt8) {
  ASSERT_OK_AND_ASSIGN(const ServerConfig config, MakeServerConfig({}));
  EXPECT_EQ(config.host, "127.0.0.1");
  EXPECT_EQ(config.grpc_port, 8001);
  EXPECT_EQ(config.metrics_port, 8002);
  EXPECT_EQ(config.precision, Precision::kInt8);
}

TEST_F(ConfigTest, ReadsEveryKey) {
  ASSERT_OK_AND_ASSIGN(const ServerConfig config, Read(R"({
    "device": "cuda:1", "precision": "float32", "threads": 3, "kv_cache_bytes": 4e9,
    "host": "[::1]", "grpc-port": 9001, "metrics_port": "9002", "http_port": 9000,
    "drain_delay": 1.5, "drain_timeout": "2m", "stall_timeout": null, "max_queue": 9,
    "models": [{"name": "mt", "source": "owner/name@v2", "default": true, "precision": "int8",
                "device": "cpu", "max_context": "128", "max_queue": 7, "labels": ["a", "b"],
                "languages": [["en", "de"], ["en", "pt-BR"]]}, "short=owner/other"]})"));
  EXPECT_EQ(config.device, "cuda:1");
  EXPECT_EQ(config.precision, Precision::kFloat32);
  EXPECT_EQ(config.threads, 3);
  EXPECT_EQ(config.kv_cache_bytes, 4'000'000'000);
  EXPECT_EQ(config.host, "::1");
  EXPECT_EQ(config.grpc_port, 9001);
  EXPECT_EQ(config.metrics_port, 9002);
  EXPECT_EQ(config.drain_delay, absl::Milliseconds(1500));
  EXPECT_EQ(config.drain_timeout, absl::Minutes(2));
  EXPECT_EQ(config.stall_timeout, ServerConfig().stall_timeout);
  EXPECT_EQ(config.max_queue, 9);
  ASSERT_EQ(config.models.size(), 2);
  const ModelConfig& model = config.models[0];
  EXPECT_EQ(model.name, "mt");
  EXPECT_EQ(model.source, "owner/name@v2");
  EXPECT_TRUE(model.is_default);
  EXPECT_EQ(model.precision, Precision::kInt8);
  EXPECT_EQ(model.device, "cpu");
  EXPECT_EQ(model.max_context, 128);
  EXPECT_EQ(model.max_queue, 7);
  EXPECT_THAT(model.labels, ElementsAre("a", "b"));
  EXPECT_THAT(model.languages, ElementsAre(Pair("en", "de"), Pair("en", "pt-BR")));
  EXPECT_EQ(config.models[1].name, "short");
  EXPECT_EQ(config.models[1].precision, std::nullopt);
}

TEST_F(ConfigTest, PathsAreRelativeToTheFile) {
  create_directories(base() / "models/mine");
  WriteBytes(base() / "labels.txt", "\xEF\xBB\xBFno\r\nyes\r\n\r\n");
  ASSERT_OK_AND_ASSIGN(const ServerConfig config, Read(R"({"cache_dir": "cache", "models": [
    {"source": "models/mine", "labels": "labels.txt"}, "a=./missing", "owner/name@refs/pr/1"]})"));
  EXPECT_EQ(config.hub.cache_dir, base() / "cache");
  EXPECT_EQ(config.models[0].source, base() / "models/mine");
  EXPECT_EQ(config.models[0].name, "mine");
  EXPECT_THAT(config.models[0].labels, ElementsAre("no", "yes"));
  EXPECT_EQ(config.models[1].source, base() / "./missing");
  EXPECT_EQ(config.models[2].source, "owner/name@refs/pr/1");
  EXPECT_EQ(config.models[2].name, "owner/name");
}

TEST_F(ConfigTest, FlagsWin) {
  constexpr std::string_view kFile = R"({"threads": 3, "grpc_port": 1, "models": [
    {"source": "a/b", "device": "cuda", "precision": "float32"}]})";
  ASSERT_OK_AND_ASSIGN(ServerConfig config,
                       Read(kFile, {.settings = {Flag("threads", "5"), Flag("device", "cpu")}}));
  EXPECT_EQ(config.threads, 5);
  EXPECT_EQ(config.grpc_port, 1);
  EXPECT_EQ(config.models[0].device.value_or(config.device), "cpu");
  EXPECT_EQ(config.models[0].precision, Precision::kFloat32);

  ASSERT_OK_AND_ASSIGN(config, Read(kFile, {.models = {"c/d"}}));
  ASSERT_EQ(config.models.size(), 1);
  EXPECT_EQ(config.models[0].name, "c/d");
}

TEST_F(ConfigTest, MistakesNameTheirKey) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"grcp_port": 1})", R"(tessera.json: grcp_port: unknown key; did you mean "grpc_port"?)"},
      {R"({"kvCacheBytes": 1})", R"(did you mean "kv_cache_bytes"?)"},
      {R"({"api_key_file": "k"})", "api_key_file: unknown key; the keys are models, device"},
      {R"({"models": [{"source": "a/b", "defualt": true}]})",
       R"(item 0: defualt: unknown key; did you mean "default"?)"},
      {R"({"models": ["a/b", {"name": "x"}]})", R"(item 1: "source" is missing)"},
      {R"({"models": []})", "models: is empty"},
      {R"({"models": ["a/b", "a/b@v2"]})", R"(two models are named "a/b")"},
      {R"({"models": [{"source": "a/b", "default": "yes"}]})", "default: must be true or false"},
      {R"({"models": [{"source": "a/b", "max_context": 0}]})", "max_context: must be a positive"},
      {R"({"models": [{"source": "a/b", "languages": ["en", "de"]}]})", R"([["en", "de"]])"},
      {R"({"models": [{"source": "a/b", "labels": [1]}]})", "labels: must be a list of names"},
      {R"({"models": [{"source": "a/b", "name": "chat "}]})", "no space at either end"},
      {R"({"grpc_port": 65536})", R"(from 0 to 65535, not "65536")"},
      {R"({"threads": 1.5})", "threads: must be a whole number"},
      {R"({"threads": true})", "threads: must be a string or a number, not boolean"},
      {R"({"precision": "fp16"})", R"(must be int8 or float32, not "fp16")"},
      {R"({"device": "gpu"})", "must be auto, cpu, cuda or cuda:N"},
      {R"({"drain_delay": -1})", "drain_delay: must be a number of seconds"},
      {R"({"kv_cache_bytes": "99999999999999GiB"})", "must be a whole number of bytes"},
      {R"({"host": "localhost:80"})", "without a port"},
      {"[]", "must be a JSON object"}};
  for (const auto& [json, message] : cases) EXPECT_THAT(Read(json), FailsWith(kInvalid, message));
  EXPECT_THAT(MakeServerConfig({.settings = {Flag("threads", "x")}}),
              FailsWith(kInvalid, "--threads: must be a whole number"));
}

TEST_F(ConfigTest, SizesTakeUnits) {
  ASSERT_OK_AND_ASSIGN(const ServerConfig config,
                       Read(R"({"kv_cache_bytes": "3MiB", "prefix_cache_bytes": 0})"));
  EXPECT_EQ(config.prefix_cache_bytes, 0);
  EXPECT_EQ(config.kv_cache_bytes, 3 << 20);
}

TEST_F(ConfigTest, AFolderMayHaveAnEqualsSignInItsName) {
  create_directories(base() / "lr=0.1");
  ASSERT_OK_AND_ASSIGN(ModelConfig model, ParseModel("lr=0.1", base()));
  EXPECT_EQ(model.name, "lr=0.1");
  ASSERT_OK_AND_ASSIGN(model, ParseModel("best=lr=0.1", base()));
  EXPECT_EQ(model.name, "best");
  EXPECT_EQ(model.source, base() / "lr=0.1");
  EXPECT_THAT(ParseModel("name=", base()), FailsWith(kInvalid, "NAME=SOURCE"));
  EXPECT_THAT(ParseModel("", base()), FailsWith(kInvalid, "NAME=SOURCE"));
}

TEST(TextFileTest, EveryWayOfSavingGivesTheSameText) {
  for (const char* bytes :
       {"é\n\nb", "é\n\nb\n", "é\r\n\r\nb\r\n", "é\r\rb\r", "\xEF\xBB\xBFé\r\n\r\nb"}) {
    EXPECT_EQ(DecodeText(bytes).value_or(""), "é\n\nb");
    EXPECT_THAT(DecodeLines(Cat(bytes, "\n \n")).value(), ElementsAre("é", "", "b"));
  }
}

TEST(TextFileTest, OtherEncodingsAreRefused) {
  EXPECT_THAT(DecodeText("ok\ncaf\xE9\n"), FailsWith(kInvalid, "line 2 is not UTF-8"));
  EXPECT_THAT(DecodeText({"h\0i\0", 4}), FailsWith(kInvalid, "line 1 has a zero byte"));
}

}  // namespace
}  // namespace tessera::testing
