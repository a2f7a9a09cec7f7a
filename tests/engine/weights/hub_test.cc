#include "engine/weights/hub.h"

#include <openssl/sha.h>

#include <cstdlib>
#include <future>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "engine/weights/formats.h"
#include "tests/engine/weights/loopback_server.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using enum absl::StatusCode;

constexpr size_t kWeightBytes = 1'500'000;

// Sets variables until the end of the scope; null unsets one.
class ScopedEnvironment {
 public:
  explicit ScopedEnvironment(const std::map<std::string, const char*>& values) {
    for (const auto& [name, value] : values) {
      const char* old = std::getenv(name.c_str());
      saved_[name] = old != nullptr ? std::optional<std::string>(old) : std::nullopt;
      Set(name, value);
    }
  }
  ~ScopedEnvironment() {
    for (const auto& [name, value] : saved_) Set(name, value ? value->c_str() : nullptr);
  }

 private:
  static void Set(const std::string& name, const char* value) {
    value != nullptr ? setenv(name.c_str(), value, 1) : unsetenv(name.c_str());
  }

  std::map<std::string, std::optional<std::string>> saved_;
};

std::string Digest(const std::string& bytes, decltype(SHA1) hash, size_t size) {
  std::string digest(size, '\0');
  hash(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(),
       reinterpret_cast<uint8_t*>(digest.data()));
  return absl::BytesToHexString(digest);
}

bool IsLarge(const std::string& bytes) { return bytes.size() >= kWeightBytes; }

std::string BlobName(const std::string& bytes) {
  return IsLarge(bytes) ? Digest(bytes, SHA256, 32)
                        : Digest(Cat("blob ", bytes.size()) + '\0' + bytes, SHA1, 20);
}

std::string Weights(int seed) {
  std::string bytes(kWeightBytes, '\0');
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(i % 251 + seed);
  return bytes;
}

std::string Between(const std::string& text, const std::string& start, char end) {
  const size_t found = text.find(start);
  if (found == std::string::npos) return "";
  const size_t first = found + start.size();
  return text.substr(first, text.find(end, first) - first);
}

// A hub with the model acme/tiny. Like the real one, it redirects to a second host for large files.
class HubTest : public ::testing::Test {
 protected:
  std::string AnswerAsHub(const std::string& request) {
    hub_requests_.push_back(request);
    if (refusals_ > 0) {
      --refusals_;
      return HttpResponse(refusal_);
    }
    const std::string revision = Between(request, "/api/models/acme/tiny/revision/", ' ');
    if (revision == "main" || revision == "refs%2Fpr%2F1" || revision == commit_) {
      return HttpResponse(200, Cat(R"({"sha": ")", commit_, R"("})"));
    }
    if (request.find("/api/models/acme/tiny/tree/" + commit_) != std::string::npos) {
      return ListPage(request.find("cursor=2") != std::string::npos);
    }
    const std::string name = Between(request, Cat("/acme/tiny/resolve/", commit_, "/"), ' ');
    if (!files_.contains(name)) return HttpResponse(404);
    if (!IsLarge(files_[name])) return HttpResponse(200, files_[name]);
    return HttpResponse(302, "Found", Cat("Location: ", store_.url(), "/", name, "\r\n"));
  }

  std::string ListPage(bool is_second) const {
    std::vector<std::string> entries = {R"({"type": "directory", "path": "onnx", "oid": "1"})"};
    for (const auto& [name, bytes] : files_) {
      if (IsLarge(bytes) != is_second) continue;
      const std::string oid = Cat(R"("oid": ")", BlobName(bytes), R"(")");
      entries.push_back(Cat(R"({"type": "file", "path": ")", name, R"(", "size": )", bytes.size(),
                            ", ", is_second ? Cat(R"("oid": "1", "lfs": {)", oid, "}") : oid, "}"));
    }
    const std::string next = Cat("Link: <", store_.url(), "/?cursor=2>; rel=\"next\"\r\n");
    return HttpResponse(200, Cat("[", absl::StrJoin(entries, ","), "]"), is_second ? "" : next);
  }

  std::string AnswerAsStore(const std::string& request) {
    store_requests_.push_back(request);
    std::string bytes = files_.at(Between(request, "GET /", ' '));
    if (corrupts_) ++bytes.back();
    const std::string range = honours_ranges_ ? Between(request, "Range: bytes=", '-') : "";
    const std::string response = range.empty() ? HttpResponse(200, bytes)
                                               : HttpResponse(206, bytes.substr(std::stoi(range)));
    return response.substr(0, hang_up_after_);
  }

  absl::StatusOr<ResolvedSource> Resolve(std::string_view source = "acme/tiny") const {
    return ResolveSource(source, options_);
  }
  fs::path Cached(const std::string& path) const {
    return cache_.path() / "models--acme--tiny" / path;
  }
  fs::path Snapshot() const { return Cached("snapshots/" + commit_); }
  fs::path Partial() { return Cached(Cat("blobs/", BlobName(weights()), ".incomplete")); }
  const std::string& weights() { return files_["model.safetensors"]; }
  bool HasWeights() { return ReadBytes(Snapshot() / "model.safetensors") == weights(); }

  void CacheAsPython(const std::vector<std::string>& names) {
    WriteBytes(Cached("refs/main"), commit_);
    for (const std::string& name : names) WriteBytes(Snapshot() / name, files_.at(name));
  }

  std::string commit_ = std::string(40, 'a');
  std::map<std::string, std::string> files_ = {{"README.md", "Tiny"},
                                               {"config.json", "{}"},
                                               {"tokenizer.json", "{ }"},
                                               {"vocab.txt", "a"},
                                               {"generation_config.json", "{  }"},
                                               {"model.safetensors", Weights(0)},
                                               {"pytorch_model.bin", Weights(1)}};
  int refusals_ = 0;
  int refusal_ = 503;
  bool corrupts_ = false;
  bool honours_ranges_ = true;
  size_t hang_up_after_ = std::string::npos;
  std::vector<std::string> hub_requests_;
  std::vector<std::string> store_requests_;

  ScopedEnvironment no_proxy_{{{"no_proxy", "127.0.0.1"}}};
  TemporaryFolder cache_;
  LoopbackServer store_{[this](const std::string& request) { return AnswerAsStore(request); }};
  LoopbackServer hub_{[this](const std::string& request) { return AnswerAsHub(request); }};
  HubOptions options_ = {.cache_dir = cache_.path(),
                         .endpoint = hub_.url(),
                         .retry_delay = absl::ZeroDuration(),
                         .progress = nullptr};
};

TEST_F(HubTest, FetchesWhatIsNeededIntoPythonsLayoutOnce) {
  ASSERT_OK_AND_ASSIGN(const ResolvedSource model, Resolve());
  EXPECT_EQ(model.name, "acme/tiny");
  EXPECT_EQ(model.revision, commit_);
  EXPECT_EQ(model.folder, Snapshot());
  EXPECT_THAT(*ListFiles(model.folder), ElementsAre("config.json", "generation_config.json",
                                                    "model.safetensors", "tokenizer.json"));
  EXPECT_TRUE(HasWeights());
  EXPECT_EQ(ReadBytes(Cached("refs/main")), commit_);
  EXPECT_EQ(fs::read_symlink(model.folder / "config.json"),  // From `git hash-object`.
            "../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b");

  hub_requests_.clear();
  EXPECT_OK(Resolve());
  EXPECT_OK(Resolve("acme/tiny@" + commit_));
  EXPECT_THAT(hub_requests_, IsEmpty());
}

TEST_F(HubTest, FetchesShardsAndSeparateVocabularies) {
  files_ = {{"config.json", "{}"},
            {"vocab.txt", "a"},
            {"pytorch_model.bin.index.json", R"({"weight_map": {"x": "1.bin", "y": "w/2.bin"}})"},
            {"1.bin", Weights(1)},
            {"w/2.bin", Weights(2)},
            {"training_args.bin", "b"}};
  ASSERT_OK(Resolve("acme/tiny@refs/pr/1"));
  EXPECT_THAT(*ListFiles(Snapshot()),
              ElementsAre("1.bin", "config.json", "pytorch_model.bin.index.json", "vocab.txt"));
  EXPECT_TRUE(ReadBytes(Snapshot() / "w/2.bin") == Weights(2));
  EXPECT_EQ(ReadBytes(Cached("refs/refs/pr/1")), commit_);
}

TEST_F(HubTest, TheTokenGoesToTheEndpointOnly) {
  options_.token = "secret";
  ASSERT_OK(Resolve());
  EXPECT_THAT(hub_requests_, Each(HasSubstr("Authorization: Bearer secret\r\n")));
  EXPECT_THAT(store_requests_, ElementsAre(Not(HasSubstr("secret"))));
}

TEST_F(HubTest, ResumesABrokenConnection) {
  hang_up_after_ = 200'000;
  ASSERT_OK(Resolve());
  EXPECT_EQ(store_requests_.size(), 8);
  EXPECT_TRUE(HasWeights());
}

TEST_F(HubTest, AFailedDownloadIsNotTrustedAndResumesNextTime) {
  hang_up_after_ = 200'000;
  honours_ranges_ = false;
  EXPECT_THAT(Resolve(), FailsWith(kAborted, "model.safetensors"));
  EXPECT_FALSE(fs::exists(Snapshot() / "model.safetensors"));
  options_.offline = true;
  EXPECT_THAT(Resolve("acme/tiny@" + commit_), FailsWith(kNotFound, "lacks model.safetensors"));

  const size_t kept = fs::file_size(Partial());
  options_.offline = false;
  hang_up_after_ = std::string::npos;
  ASSERT_OK(Resolve());  // The store still ignores the range, and sends all.
  EXPECT_THAT(store_requests_.back(), HasSubstr(Cat("Range: bytes=", kept, "-")));
  EXPECT_TRUE(HasWeights());
}

TEST_F(HubTest, WrongBytesNeverEnterTheCache) {
  corrupts_ = true;
  EXPECT_THAT(Resolve(), FailsWith(kDataLoss, "checksum"));
  EXPECT_FALSE(fs::exists(Snapshot() / "model.safetensors"));

  corrupts_ = false;
  WriteBytes(Partial(), "left by a crash");
  ASSERT_OK(Resolve());
  EXPECT_TRUE(HasWeights());
}

TEST_F(HubTest, RepairsABlobThatWasCutShort) {
  ASSERT_OK(Resolve());
  fs::resize_file(Snapshot() / "model.safetensors", 10);
  ASSERT_OK(Resolve());
  EXPECT_TRUE(HasWeights());
}

TEST_F(HubTest, SimultaneousLoadsDownloadOnce) {
  auto other = std::async(std::launch::async, [this] { return Resolve(); });
  EXPECT_OK(Resolve());
  EXPECT_OK(other.get());
  EXPECT_EQ(store_requests_.size(), 1);
}

TEST_F(HubTest, RefreshFollowsTheBranchAndReusesBlobs) {
  ASSERT_OK(Resolve());
  commit_ = std::string(40, 'b');
  EXPECT_EQ(Resolve()->revision, std::string(40, 'a'));
  options_.refresh = true;
  EXPECT_EQ(Resolve()->revision, commit_);
  EXPECT_EQ(store_requests_.size(), 1);
}

TEST_F(HubTest, UsesPythonsCacheAndListingWithoutTheHub) {
  CacheAsPython({"config.json", "pytorch_model.bin"});
  WriteBytes(Cached(Cat("trees/", commit_, ".json")), R"({"format_version": 1, "files": {
      "config.json": {"size": 2, "blob_id": "1"},
      "model.safetensors": {"size": 1500000, "blob_id": "2", "lfs_sha256": "3"},
      "pytorch_model.bin": {"size": 1500000, "blob_id": "4", "lfs_sha256": "5"}}})");
  EXPECT_OK(Resolve());
  EXPECT_THAT(hub_requests_, IsEmpty());
}

TEST_F(HubTest, ChecksPythonsCacheWithoutAListingWhenItCan) {
  options_.offline = true;
  CacheAsPython({"config.json", "model.safetensors"});
  EXPECT_THAT(Resolve(), FailsWith(kNotFound, "HF_HUB_OFFLINE is set"));
  CacheAsPython({"tokenizer.json"});
  EXPECT_OK(Resolve());
  EXPECT_THAT(hub_requests_, IsEmpty());

  options_.offline = false;
  refusals_ = 1;
  EXPECT_OK(Resolve());
  EXPECT_FALSE(fs::exists(Snapshot() / "generation_config.json"));
  EXPECT_OK(Resolve());
  EXPECT_TRUE(fs::exists(Snapshot() / "generation_config.json"));
  EXPECT_THAT(store_requests_, IsEmpty());
}

TEST_F(HubTest, ExplainsRefusalsAndRetriesThoseThatMayPass) {
  EXPECT_THAT(Resolve("acme/other"), FailsWith(kNotFound, "no such model"));
  refusals_ = 1;
  refusal_ = 401;
  EXPECT_THAT(Resolve(), FailsWith(kPermissionDenied, "set HF_TOKEN"));
  EXPECT_TRUE(fs::is_empty(cache_.path()));
  refusals_ = 3;
  refusal_ = 429;
  EXPECT_OK(Resolve());
}

TEST_F(HubTest, NamesCannotLeaveTheCache) {
  for (const char* source : {"", "tiny", "../none", "a/b/c", "a/b?c", "a--b/c"}) {
    EXPECT_THAT(Resolve(source), FailsWith(kNotFound, "neither a folder nor")) << source;
  }
  for (const char* source : {"acme/tiny@", "acme/tiny@../x", "acme/tiny@/x"}) {
    EXPECT_THAT(Resolve(source), FailsWith(kInvalidArgument, "not a revision")) << source;
  }
  EXPECT_THAT(hub_requests_, IsEmpty());
  commit_ = "../../elsewhere";
  EXPECT_THAT(Resolve(), FailsWith(kUnknown, "names no commit"));
}

TEST_F(HubTest, GoesThroughAProxy) {
  const ScopedEnvironment proxy(
      {{"http_proxy", hub_.url().c_str()}, {"no_proxy", nullptr}, {"NO_PROXY", nullptr}});
  options_.endpoint = store_.url();
  EXPECT_THAT(Resolve("acme/other"), FailsWith(kNotFound, "404"));
  EXPECT_THAT(hub_requests_, ElementsAre(HasSubstr("GET " + store_.url())));
}

TEST_F(HubTest, LogsProgressAsPlainLines) {
  const fs::path log = cache_.path() / "log";
  options_.progress = std::fopen(log.c_str(), "w");
  EXPECT_OK(Resolve());
  std::fclose(options_.progress);
  EXPECT_THAT(ReadBytes(log),
              HasSubstr("\nDownloading acme/tiny/model.safetensors: 100% of 1.5 MB"));
  EXPECT_THAT(ReadBytes(log), Not(HasSubstr("\r")));
}

TEST_F(HubTest, AFolderIsNamedAfterItself) {
  WriteBytes(cache_.path() / "my@model/config.json", "{}");
  for (const char* spelling : {"my@model", "my@model/", "my@model/."}) {
    ASSERT_OK_AND_ASSIGN(const ResolvedSource model, Resolve((cache_.path() / spelling).string()));
    EXPECT_EQ(model.name, "my@model");
    EXPECT_EQ(model.revision, "");
  }
  EXPECT_THAT(Resolve((cache_.path() / "my@model/config.json").string()),
              FailsWith(kInvalidArgument, "is a file"));
}

TEST(HubOptionsTest, ReadsPythonsVariables) {
  const TemporaryFolder home;
  WriteBytes(home.path() / "hf/token", "saved\r\n");
  const ScopedEnvironment base({{"HOME", home.path().c_str()},
                                {"HF_HOME", "~/hf"},
                                {"HF_HUB_CACHE", nullptr},
                                {"HUGGINGFACE_HUB_CACHE", nullptr},
                                {"HF_TOKEN", ""},
                                {"HUGGING_FACE_HUB_TOKEN", nullptr},
                                {"HF_TOKEN_PATH", nullptr},
                                {"HF_HUB_OFFLINE", "0"}});
  HubOptions options = HubOptions::FromEnvironment();
  EXPECT_EQ(options.cache_dir, home.path() / "hf/hub");
  EXPECT_EQ(options.token, "saved");
  EXPECT_FALSE(options.offline);

  const ScopedEnvironment more({{"HF_HUB_CACHE", "/models"},
                                {"HF_TOKEN", "given"},
                                {"HF_HUB_OFFLINE", "true"},
                                {"HF_ENDPOINT", "https://hub.example/"},
                                {"REQUESTS_CA_BUNDLE", "/ca.pem"}});
  options = HubOptions::FromEnvironment();
  EXPECT_EQ(options.cache_dir, "/models");
  EXPECT_EQ(options.token, "given");
  EXPECT_TRUE(options.offline);
  EXPECT_EQ(options.endpoint, "https://hub.example");
  EXPECT_EQ(options.ca_bundle, "/ca.pem");
}

}  // namespace
}  // namespace tessera::testing
