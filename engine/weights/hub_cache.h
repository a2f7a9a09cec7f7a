// One model's part of the Hugging Face cache, laid out as the Python client does it:
//
//   models--OWNER--NAME/blobs/HASH              a file's bytes
//                       snapshots/COMMIT/FILE   a link to its blob
//                       refs/BRANCH             the branch's commit
//                       trees/COMMIT.json       the commit's files
//   .locks/models--OWNER--NAME/HASH.lock        held while the blob is written
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "engine/base/status.h"
#include "engine/weights/files.h"

namespace tessera {

struct HubFile {
  int64_t size = 0;
  std::string hash;  // The SHA-256 of a large file, or else git's SHA-1.
};

// A commit's files by name.
using HubListing = std::map<std::string, HubFile, std::less<>>;

// Whether `name` can go into a path, a listing and a terminal as it is.
bool IsPlainName(std::string_view name);
bool IsCommit(std::string_view revision);

// Readers see each file whole or not at all.
class HubCache {
 public:
  // Completes a partial file that has `size` bytes so far.
  using Fill = absl::FunctionRef<absl::Status(const OpenFile& partial, int64_t size)>;

  HubCache(const std::filesystem::path& cache_dir, const std::string& model);

  std::optional<std::string> FindCommit(const std::string& revision) const;
  absl::Status SaveCommit(const std::string& revision, const std::string& commit) const;

  std::optional<HubListing> FindListing(const std::string& commit) const;
  absl::Status SaveListing(const std::string& commit, const HubListing& listing) const;

  std::filesystem::path Snapshot(const std::string& commit) const;
  bool Has(const std::string& commit, const std::string& name, const HubFile& file) const;
  // Calls `fill` unless the blob is there. If the bytes then have the wrong hash, they are dropped
  // and the result is kDataLoss; after other errors they are kept, to be resumed.
  absl::Status Add(const std::string& commit, const std::string& name, const HubFile& file,
                   Fill fill) const;

 private:
  absl::Status AddBlob(const std::filesystem::path& blob, const HubFile& file, Fill fill) const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace tessera
