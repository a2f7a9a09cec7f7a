#include "engine/weights/model_files.h"

#include <fcntl.h>
#include <link.h>
#include <openssl/sha.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/escaping.h"
#include "engine/weights/formats.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

// Samples notice a write that was under way before its time was read, and serve on file systems
// that keep no times.
constexpr int64_t kSamples = 16;
constexpr int64_t kSampleBytes = 2048;

// Appends the file's identity to `text`.
absl::Status Identify(const fs::path& path, std::string& text, absl::Time& settled) {
  TESSERA_ASSIGN_OR_RETURN(const OpenFile file, OpenFile::Open(path, O_RDONLY));
  struct stat about = {};
  if (fstat(file.descriptor(), &about) != 0) return FileError("read", path);
  const absl::Time changed = absl::TimeFromTimespec(about.st_ctim);
  const bool whole_seconds = about.st_ctim.tv_nsec == 0;
  settled = std::max(settled, changed + absl::Milliseconds(whole_seconds ? 2000 : 20));
  text += Cat(path.filename().string(), "/", about.st_ino, "/", about.st_size, "/",
              absl::ToUnixNanos(absl::TimeFromTimespec(about.st_mtim)), "/",
              absl::ToUnixNanos(changed), "/");
  const int64_t last = std::max<int64_t>(about.st_size - kSampleBytes, 0);
  for (int64_t i = 0; i < kSamples; ++i) {
    std::array<char, kSampleBytes> sample = {};
    if (pread(file.descriptor(), sample.data(), sample.size(), last * i / (kSamples - 1)) < 0) {
      return FileError("read", path);
    }
    text.append(sample.data(), sample.size());
  }
  return absl::OkStatus();
}

// The program's ELF notes, among which is the linker's hash of all its code.
std::string BuildId() {
  std::string notes;
  const auto read = [](dl_phdr_info* program, size_t /*size*/, void* out) {
    for (const auto& segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
      if (segment.p_type != PT_NOTE) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
      const auto* start = reinterpret_cast<const char*>(program->dlpi_addr + segment.p_vaddr);
      static_cast<std::string*>(out)->append(start, segment.p_memsz);
    }
    return 1;  // The program comes before its libraries.
  };
  dl_iterate_phdr(read, &notes);
  return notes;
}

}  // namespace

std::vector<std::string> SettingsFilesIn(const fs::path& folder) {
  std::vector<std::string> names(kSettingsFiles.begin(), kSettingsFiles.end());
  names.insert(names.end(), kVocabularyFiles.begin(), kVocabularyFiles.end());
  std::erase_if(names, [&](const std::string& name) { return !IsFile(folder / name); });
  return names;
}

absl::StatusOr<Fingerprint> FingerprintModel(const fs::path& folder) {
  TESSERA_ASSIGN_OR_RETURN(std::vector<std::string> names, ListWeightFiles(folder));
  std::ranges::move(SettingsFilesIn(folder), std::back_inserter(names));
  Fingerprint fingerprint;
  std::string text = BuildId();
  for (const std::string& name : names) {
    TESSERA_RETURN_IF_ERROR(Identify(folder / name, text, fingerprint.settled));
  }
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  fingerprint.digest = absl::BytesToHexString(digest.substr(0, 16));
  return fingerprint;
}

absl::Status CheckUnchanged(const fs::path& folder, const Fingerprint& before) {
  const absl::StatusOr<Fingerprint> now = FingerprintModel(folder);
  if (now.ok() && now->digest == before.digest) return absl::OkStatus();
  return absl::AbortedError(
      Cat("the files in ", folder.string(), " changed while they were being read; try again"));
}

}  // namespace tessera
