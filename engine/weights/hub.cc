#include "engine/weights/hub.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "engine/base/log.h"
#include "engine/weights/formats.h"
#include "engine/weights/hub_cache.h"
#include "engine/weights/hub_client.h"
#include "engine/weights/model_files.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

// The value of the first variable that has one.
std::string Environment(std::initializer_list<const char*> names, std::string fallback = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

fs::path EnvironmentPath(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string path = Environment(names, fallback);
  return path.starts_with("~/") ? Environment({"HOME"}, ".") + path.substr(1) : path;
}

fs::path UserCacheFolder() { return EnvironmentPath({"XDG_CACHE_HOME"}, "~/.cache"); }

bool IsFolder(std::string_view path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool IsHubName(std::string_view name) {
  const auto is_word = [](std::string_view word) {
    return !word.empty() && word[0] != '.' && word.find("--") == std::string_view::npos &&
           std::ranges::all_of(word, [](unsigned char c) {
             return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
           });
  };
  const size_t slash = name.find('/');
  return slash != std::string_view::npos && is_word(name.substr(0, slash)) &&
         is_word(name.substr(slash + 1));
}

// The weight file that OpenCheckpoint would take from `folder`, if all its shards are there.
std::optional<std::string> WholeWeights(const fs::path& folder) {
  const absl::StatusOr<std::string> chosen =
      ChooseWeightFile(ListFiles(folder).value_or(std::vector<std::string>()));
  if (!chosen.ok()) return std::nullopt;
  const absl::StatusOr<std::vector<std::string>> shards = ListShards(folder, *chosen);
  const auto is_there = [&](const std::string& shard) { return IsFile(folder / shard); };
  return shards.ok() && std::ranges::all_of(*shards, is_there) ? std::optional(*chosen)
                                                               : std::nullopt;
}

// The best that can be said of a snapshot without its listing.
bool LooksComplete(const fs::path& snapshot) {
  const auto has = [&](const char* name) { return IsFile(snapshot / name); };
  return has("config.json") && WholeWeights(snapshot) &&
         (has("preprocessor_config.json") || has("tokenizer.json") ||
          std::ranges::any_of(kVocabularyFiles, has));
}

class HubModel {
 public:
  HubModel(const HubOptions& options, const std::string& name)
      : options_(options), name_(name), cache_(options.cache_dir, name), client_(options, name) {}

  absl::StatusOr<ResolvedSource> Resolve(const std::string& revision) const {
    absl::StatusOr<std::string> commit = FindCached(revision);
    if (options_.offline && !commit.ok()) {
      return WithContext(commit.status(), "HF_HUB_OFFLINE is set");
    }
    if (!options_.offline && (!commit.ok() || options_.refresh)) commit = Fetch(revision);
    TESSERA_RETURN_IF_ERROR(commit.status());
    return ResolvedSource{cache_.Snapshot(*commit), name_, *commit};
  }

 private:
  absl::StatusOr<std::string> FindCached(const std::string& revision) const {
    const auto absent = [&](const std::string& what) {
      return absl::NotFoundError(Cat(options_.cache_dir.string(), " lacks ", what));
    };
    const std::optional<std::string> commit = cache_.FindCommit(revision);
    if (!commit) return absent("this model");
    std::optional<HubListing> listing = cache_.FindListing(*commit);
    if (!listing) {  // The Python client does not always leave one.
      if (!LooksComplete(cache_.Snapshot(*commit))) return absent("some of this model's files");
      if (!options_.offline) listing = TryToList(*commit);
      if (!listing) {
        Log(Cat("Using the cached files of ", name_, " without the hub's list to check them by"));
        return *commit;
      }
    }
    TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> missing, Missing(*commit, *listing));
    if (!missing.empty()) return absent(absl::StrJoin(missing, ", "));
    return *commit;
  }

  std::optional<HubListing> TryToList(const std::string& commit) const {
    absl::StatusOr<HubListing> listing = client_.Listing(commit, /*in_haste=*/true);
    if (!listing.ok()) return std::nullopt;
    cache_.SaveListing(commit, *listing).IgnoreError();  // The cache may be read-only.
    return *std::move(listing);
  }

  // The files that are needed but not cached. Shards are known once their index is cached.
  absl::StatusOr<std::vector<std::string>> Missing(const std::string& commit,
                                                   const HubListing& listing) const {
    if (!listing.contains("config.json")) return absl::NotFoundError("there is no config.json");
    std::vector<std::string> needed(kSettingsFiles.begin(), kSettingsFiles.end());
    if (!listing.contains("tokenizer.json") || listing.contains("source.spm")) {
      needed.insert(needed.end(), kVocabularyFiles.begin(), kVocabularyFiles.end());
    }
    std::erase_if(needed, [&](const std::string& name) { return !listing.contains(name); });

    TESSERA_ASSIGN_OR_RETURN(const std::string weights, WeightFile(commit, listing));
    needed.push_back(weights);
    if (cache_.Has(commit, weights, listing.at(weights))) {
      TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> shards,
                               ListShards(cache_.Snapshot(commit), weights));
      for (const std::string& shard : shards) {
        if (!listing.contains(shard)) return absl::NotFoundError(Cat("there is no shard ", shard));
        needed.push_back(shard);
      }
    }
    std::erase_if(needed, [&](const std::string& name) {
      return cache_.Has(commit, name, listing.at(name));
    });
    return needed;
  }

  absl::StatusOr<std::string> WeightFile(const std::string& commit,
                                         const HubListing& listing) const {
    // Python may have cached the PyTorch files of a model that has safetensors too.
    std::string cached = WholeWeights(cache_.Snapshot(commit)).value_or("");
    if (cached.starts_with("pytorch_model.bin") && listing.contains(cached)) return cached;
    std::vector<std::string> names;
    for (const auto& [name, file] : listing) {
      if (name.find('/') == std::string::npos) names.push_back(name);
    }
    return ChooseWeightFile(names);
  }

  absl::StatusOr<std::string> Fetch(const std::string& revision) const {
    TESSERA_ASSIGN_OR_RETURN(std::string commit, client_.Commit(revision));
    TESSERA_ASSIGN_OR_RETURN(const HubListing listing, client_.Listing(commit, /*in_haste=*/false));
    // Saved first, so that a snapshot left half done is known for what it is.
    TESSERA_RETURN_IF_ERROR(cache_.SaveListing(commit, listing));
    for (int round = 0; round < 2; ++round) {  // An index, then its shards.
      TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> missing, Missing(commit, listing));
      for (const std::string& name : missing) {
        const absl::Status status = FetchFile(commit, name, listing.at(name));
        if (!status.ok()) return WithContext(status, name);
      }
    }
    TESSERA_RETURN_IF_ERROR(cache_.SaveCommit(revision, commit));
    return commit;
  }

  absl::Status FetchFile(const std::string& commit, const std::string& name,
                         const HubFile& file) const {
    const auto download = [&](const OpenFile& partial, int64_t size) {
      return client_.Download(commit, name, file, partial, size);
    };
    const absl::Status status = cache_.Add(commit, name, file, download);
    // The fault may lie in bytes that an earlier run left behind, which are now gone.
    return absl::IsDataLoss(status) ? cache_.Add(commit, name, file, download) : status;
  }

  const HubOptions& options_;
  std::string name_;
  HubCache cache_;
  HubClient client_;
};

}  // namespace

HubOptions HubOptions::FromEnvironment() {
  HubOptions options;
  const fs::path home = EnvironmentPath({"HF_HOME"}, UserCacheFolder() / "huggingface");
  options.cache_dir = EnvironmentPath({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  options.endpoint = Environment({"HF_ENDPOINT"}, options.endpoint);
  options.endpoint.erase(options.endpoint.find_last_not_of('/') + 1);
  const std::string saved =
      ReadFile(EnvironmentPath({"HF_TOKEN_PATH"}, home / "token")).value_or("");
  options.token =
      Environment({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}, std::string(WithoutByteOrderMark(saved)));
  std::erase_if(options.token, absl::ascii_isspace);
  options.ca_bundle = Environment({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"});
  const std::string offline =
      absl::AsciiStrToUpper(Environment({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  options.offline = offline == "1" || offline == "ON" || offline == "YES" || offline == "TRUE";
  if (int seconds = 0; absl::SimpleAtoi(Environment({"HF_HUB_DOWNLOAD_TIMEOUT"}), &seconds)) {
    options.stall_seconds = std::max(seconds, 1);
  }
  return options;
}

fs::path DefaultWeightCacheFolder() {
  return EnvironmentPath({"TESSERA_WEIGHT_CACHE"}, UserCacheFolder() / "tessera/weights");
}

std::string DefaultModelName(std::string_view source) {
  if (!IsFolder(source)) return std::string(source.substr(0, source.find('@')));
  std::error_code ignored;
  // The added separator makes "model", "model/" and "model/." end alike.
  return (fs::absolute(source, ignored) / "").lexically_normal().parent_path().filename();
}

absl::StatusOr<ResolvedSource> ResolveSource(std::string_view source, const HubOptions& options) {
  const std::string name = DefaultModelName(source);
  if (IsFolder(source)) return ResolvedSource{.folder = source, .name = name};
  if (IsFile(source)) return InvalidArgument(source, " is a file; name the model's folder");
  if (!IsHubName(name)) {
    return absl::NotFoundError(
        Cat("'", source, "' is neither a folder nor a Hugging Face name, owner/name[@revision]"));
  }
  const std::string revision(source == name ? "main" : source.substr(name.size() + 1));
  if (!IsPlainName(revision)) return InvalidArgument("'", revision, "' is not a revision");
  absl::StatusOr<ResolvedSource> resolved = HubModel(options, name).Resolve(revision);
  if (resolved.ok()) return resolved;
  return WithContext(resolved.status(), Cat(source, " is not a folder, and cannot be fetched"));
}

}  // namespace tessera
