#include "engine/weights/hub_cache.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/base/log.h"
#include "engine/weights/config.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

// Python's listings hold fields that we lack and it needs, so we read them but write our own.
constexpr const char* kOwnListingSuffix = ".tessera";

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool HasSize(const fs::path& file, int64_t size) {
  std::error_code error;
  return fs::file_size(file, error) == size && !error;
}

absl::Status MakeParent(const fs::path& file) {
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  return absl::ErrnoToStatus(error.value(), Cat("cannot create ", file.parent_path().string()));
}

absl::Status Rename(const fs::path& from, const fs::path& to) {
  TESSERA_RETURN_IF_ERROR(MakeParent(to));
  return rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus() : FileError("write", to);
}

// Kept out of refs/ and snapshots/, where every name means something to the Python client.
absl::StatusOr<fs::path> TemporaryName(const fs::path& folder) {
  std::random_device random;
  fs::path name = folder / "blobs" / Cat(absl::Hex(random()), absl::Hex(random()), ".incomplete");
  TESSERA_RETURN_IF_ERROR(MakeParent(name));
  return name;
}

absl::Status WriteAtomically(const fs::path& folder, const fs::path& name, std::string_view text) {
  TESSERA_ASSIGN_OR_RETURN(const fs::path temporary, TemporaryName(folder));
  TESSERA_ASSIGN_OR_RETURN(const OpenFile out, OpenFile::Open(temporary, O_WRONLY | O_CREAT));
  TESSERA_RETURN_IF_ERROR(out.Write(0, text));
  return Rename(temporary, folder / name);
}

absl::StatusOr<std::string> Hash(const fs::path& path, bool as_git_blob) {
  TESSERA_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  const std::string header = as_git_blob ? Cat("blob ", file.bytes.size()) + '\0' : "";
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state(EVP_MD_CTX_new(),
                                                                      EVP_MD_CTX_free);
  std::string digest((as_git_blob ? kSha1Digits : kSha256Digits) / 2, '\0');
  if (!EVP_DigestInit(state.get(), as_git_blob ? EVP_sha1() : EVP_sha256()) ||
      !EVP_DigestUpdate(state.get(), header.data(), header.size()) ||
      !EVP_DigestUpdate(state.get(), file.bytes.data(), file.bytes.size()) ||
      !EVP_DigestFinal(state.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr)) {
    return absl::InternalError("OpenSSL cannot compute a checksum");
  }
  return absl::BytesToHexString(digest);
}

}  // namespace

bool IsPlainName(std::string_view name) {
  return StaysInside(name) && std::ranges::none_of(name, [](unsigned char c) {
           return absl::ascii_iscntrl(c) || c == '"' || c == '\\';
         });
}

bool IsCommit(std::string_view revision) { return IsHex(revision, kSha1Digits); }

HubCache::HubCache(const fs::path& cache_dir, const std::string& model)
    : folder_(cache_dir / Cat("models--", absl::StrReplaceAll(model, {{"/", "--"}}))),
      locks_(cache_dir / ".locks" / folder_.filename()) {}

std::optional<std::string> HubCache::FindCommit(const std::string& revision) const {
  if (IsCommit(revision)) return revision;
  std::string commit = ReadFile(folder_ / "refs" / revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  return IsCommit(commit) ? std::optional(commit) : std::nullopt;
}

absl::Status HubCache::SaveCommit(const std::string& revision, const std::string& commit) const {
  if (FindCommit(revision) == commit) return absl::OkStatus();
  return WriteAtomically(folder_, fs::path("refs") / revision, commit);
}

std::optional<HubListing> HubCache::FindListing(const std::string& commit) const {
  for (const char* suffix : {kOwnListingSuffix, ".json"}) {
    const absl::StatusOr<Config> saved = Config::Load(folder_ / "trees" / (commit + suffix));
    if (!saved.ok() || saved->Int("format_version") != 1) continue;
    const Config files = saved->Child("files");
    HubListing listing;
    for (const std::string& name : files.Keys()) {
      if (!IsPlainName(name)) continue;
      const Config file = files.Child(name);
      listing[name] = {file.Int64("size", 0), file.String("lfs_sha256", file.String("blob_id"))};
    }
    if (saved->status().ok()) return listing;
  }
  return std::nullopt;
}

absl::Status HubCache::SaveListing(const std::string& commit, const HubListing& listing) const {
  const std::string files = absl::StrJoin(listing, ",\n", [](std::string* out, const auto& entry) {
    const auto& [name, file] = entry;
    *out += Cat('"' + name, R"(": {"size": )", file.size, R"(, "blob_id": ")", file.hash, R"("})");
  });
  return WriteAtomically(folder_, fs::path("trees") / (commit + kOwnListingSuffix),
                         Cat(R"({"format_version": 1, "files": {)", files, "}}\n"));
}

fs::path HubCache::Snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

bool HubCache::Has(const std::string& commit, const std::string& name, const HubFile& file) const {
  return HasSize(Snapshot(commit) / name, file.size);
}

absl::Status HubCache::Add(const std::string& commit, const std::string& name, const HubFile& file,
                           Fill fill) const {
  if (!IsHex(file.hash, kSha1Digits) && !IsHex(file.hash, kSha256Digits)) {
    return absl::PermissionDeniedError(
        Cat("the hub gives no checksum for ", name, "; if the model is gated, set HF_TOKEN"));
  }
  const fs::path blob = folder_ / "blobs" / file.hash;
  TESSERA_RETURN_IF_ERROR(AddBlob(blob, file, fill));
  const fs::path link = Snapshot(commit) / name;
  TESSERA_ASSIGN_OR_RETURN(const fs::path temporary, TemporaryName(folder_));
  if (symlink(blob.lexically_relative(link.parent_path()).c_str(), temporary.c_str()) != 0) {
    return Rename(blob, link);  // What Python does on a file system without links.
  }
  return Rename(temporary, link);
}

absl::Status HubCache::AddBlob(const fs::path& blob, const HubFile& file, Fill fill) const {
  const fs::path lock_path = locks_ / (file.hash + ".lock");
  TESSERA_RETURN_IF_ERROR(MakeParent(lock_path));
  TESSERA_ASSIGN_OR_RETURN(const OpenFile lock, OpenFile::Open(lock_path, O_RDWR | O_CREAT));
  // Where locks do not work, two writers put the same bytes in the same places.
  if (flock(lock.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    Log(Cat("Waiting for another download, which holds ", lock_path.string()));
    TEMP_FAILURE_RETRY(flock(lock.descriptor(), LOCK_EX));
  }
  if (HasSize(blob, file.size)) return absl::OkStatus();

  const fs::path partial_path = blob.string() + ".incomplete";
  TESSERA_RETURN_IF_ERROR(MakeParent(partial_path));
  TESSERA_ASSIGN_OR_RETURN(const OpenFile partial,
                           OpenFile::Open(partial_path, O_WRONLY | O_CREAT));
  if (const int64_t size = lseek(partial.descriptor(), 0, SEEK_END); size < file.size) {
    TESSERA_RETURN_IF_ERROR(fill(partial, size));
  }
  TESSERA_ASSIGN_OR_RETURN(const std::string hash,
                           Hash(partial_path, file.hash.size() == kSha1Digits));
  if (hash != file.hash) {
    unlink(partial_path.c_str());
    return absl::DataLossError(Cat("the download has checksum ", hash, ", not ", file.hash));
  }
  if (fsync(partial.descriptor()) != 0) return FileError("write", partial_path);
  return Rename(partial_path, blob);
}

}  // namespace tessera
