// An entry is the blobs that are read whole, the tables from the next huge page on, a Place for
// each blob, and a Trailer. Only the program that wrote an entry reads it.
#include "engine/weights/weight_cache.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ctime>

#include "absl/time/time.h"
#include "engine/base/numeric.h"
#include "engine/weights/formats.h"
#include "engine/weights/pending_file.h"
#include "engine/weights/steady_mapping.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".packed";
constexpr size_t kAlignment = 256;
// The page cache keeps a file in pieces as large as the writes that made it, and maps them whole.
constexpr size_t kTableWriteBytes = 16384;

struct Place {
  uint64_t offset;
  uint64_t size;
};

struct Trailer {
  uint64_t blobs;
  uint64_t tables_offset;
  uint64_t file_size;
  // The file's time of modification, set back so that any later write alters it.
  int64_t stamp;
};

struct Contents {
  std::vector<Place> places;
  Trailer trailer;
};

template <typename T>
std::string_view BytesOf(const T* values, size_t count) {
  return {reinterpret_cast<const char*>(values), count * sizeof(T)};
}

std::string_view BytesOf(const Blob& blob) { return BytesOf(blob.data.get(), blob.size); }

Contents Arrange(std::span<const Blob> blobs) {
  std::vector<Place> places(blobs.size());
  size_t end = 0;
  const auto append = [&](size_t i) {
    places[i] = {end, blobs[i].size};
    end += RoundUp(blobs[i].size, kAlignment);
  };
  std::vector<size_t> tables;
  for (size_t i = 0; i < blobs.size(); ++i) {
    blobs[i].use == Blob::Use::kWhole ? append(i) : tables.push_back(i);
  }
  const size_t tables_offset = end = RoundUp(end, end < kHugePage ? kTableWriteBytes : kHugePage);
  for (const size_t i : tables) {
    const size_t first = *std::ranges::find_if(
        tables, [&](size_t j) { return j == i || BytesOf(blobs[j]) == BytesOf(blobs[i]); });
    first == i ? append(i) : void(places[i] = places[first]);
  }
  const Trailer trailer = {.blobs = places.size(),
                           .tables_offset = tables_offset,
                           .file_size = end + places.size() * sizeof(Place) + sizeof(Trailer),
                           .stamp = std::time(nullptr) / 2 * 2 - 4};
  return {std::move(places), trailer};
}

// Writes the blobs that lie from `begin` to `end`, in aligned pieces of `piece` bytes.
absl::Status WriteBlobs(const PendingFile& file, std::span<const Blob> blobs,
                        std::span<const Place> places, size_t begin, size_t end, size_t piece) {
  std::string buffer;
  for (size_t at = begin; at < end; at += piece) {
    buffer.assign(std::min(piece, end - at), '\0');
    for (size_t i = 0; i < blobs.size(); ++i) {
      const size_t from = std::max(at, places[i].offset);
      const size_t to = std::min(at + buffer.size(), places[i].offset + places[i].size);
      if (from >= to) continue;
      std::memcpy(&buffer[from - at], blobs[i].data.get() + (from - places[i].offset), to - from);
    }
    TESSERA_RETURN_IF_ERROR(file.Write(at, buffer));
  }
  return absl::OkStatus();
}

absl::Status WriteEntry(const fs::path& path, std::span<const Blob> blobs,
                        const Contents& contents) {
  const auto& [places, trailer] = contents;
  const std::string index = Cat(BytesOf(places.data(), places.size()), BytesOf(&trailer, 1));
  const size_t end = trailer.file_size - index.size();
  TESSERA_ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(path));
  TESSERA_RETURN_IF_ERROR(WriteBlobs(file, blobs, places, 0, trailer.tables_offset, kHugePage));
  TESSERA_RETURN_IF_ERROR(
      WriteBlobs(file, blobs, places, trailer.tables_offset, end, kTableWriteBytes));
  TESSERA_RETURN_IF_ERROR(file.Write(end, index));
  const timespec times[] = {{.tv_nsec = UTIME_NOW}, {.tv_sec = trailer.stamp}};
  if (futimens(file.descriptor(), times) != 0) return FileError("date", path);
  return file.Publish();
}

std::optional<Contents> ReadContents(const OpenFile& file) {
  struct stat about = {};
  Trailer trailer = {};
  if (fstat(file.descriptor(), &about) != 0 ||
      pread(file.descriptor(), &trailer, sizeof trailer, about.st_size - sizeof trailer) < 0 ||
      trailer.file_size != about.st_size || trailer.stamp != about.st_mtim.tv_sec ||
      trailer.blobs > (trailer.file_size - sizeof trailer) / sizeof(Place)) {
    return std::nullopt;
  }
  std::vector<Place> places(trailer.blobs);
  const size_t bytes = places.size() * sizeof(Place);
  const size_t end = trailer.file_size - sizeof trailer - bytes;
  const auto fits = [end](const Place& place) {
    return place.offset % kAlignment == 0 && place.offset <= end &&
           place.size <= end - place.offset;
  };
  if (pread(file.descriptor(), places.data(), bytes, end) != bytes || trailer.tables_offset > end ||
      !std::ranges::all_of(places, fits)) {
    return std::nullopt;
  }
  return Contents{std::move(places), trailer};
}

}  // namespace

fs::path WeightCache::PathOf(std::string_view key) const { return folder_ / Cat(key, kExtension); }

std::optional<std::vector<Blob>> WeightCache::Find(std::string_view key) const {
  absl::StatusOr<OpenFile> file = OpenFile::Open(PathOf(key), O_RDONLY);
  const std::optional<Contents> contents = file.ok() ? ReadContents(*file) : std::nullopt;
  if (!contents) return std::nullopt;
  const timespec used_now[] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}};
  futimens(file->descriptor(), used_now);  // Fails in a cache that is not ours to write.

  const Trailer& trailer = contents->trailer;
  const auto mapping = MapSteadily(*std::move(file), trailer.file_size);
  if (!mapping.ok()) return std::nullopt;
  auto* start = const_cast<std::byte*>(mapping->get());
  madvise(start, trailer.tables_offset, MADV_HUGEPAGE);
  madvise(start + trailer.tables_offset, trailer.file_size - trailer.tables_offset, MADV_RANDOM);

  std::vector<Blob> blobs;
  for (const auto [offset, size] : contents->places) {
    blobs.push_back({.data = {*mapping, start + offset},
                     .size = size,
                     .use = offset < trailer.tables_offset ? Blob::Use::kWhole : Blob::Use::kRows});
  }
  return blobs;
}

absl::Status WeightCache::Save(std::string_view key, std::span<const Blob> blobs) const {
  const Contents contents = Arrange(blobs);
  const size_t size = contents.trailer.file_size;
  if (size > limit_) {
    Evict(limit_);
    return absl::ResourceExhaustedError(
        Cat("they take ", size, " bytes, and the cache may hold ", limit_));
  }
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) return absl::ErrnoToStatus(error.value(), Cat("cannot create ", folder_.string()));
  fs::remove(PathOf(key), error);
  Evict(limit_ - size);
  if (const fs::space_info disk = fs::space(folder_, error); !error && disk.available < 2 * size) {
    return absl::ResourceExhaustedError(Cat("the disk of ", folder_.string(), " is nearly full"));
  }
  TESSERA_RETURN_IF_ERROR(WriteEntry(PathOf(key), blobs, contents));
  Evict(limit_);  // Others may have saved meanwhile.
  return absl::OkStatus();
}

void WeightCache::Evict(size_t down_to) const {
  struct Entry {
    fs::path path;
    size_t size;
    absl::Time used;
  };
  std::vector<Entry> entries;
  size_t total = 0;
  for (const std::string& name : ListFiles(folder_).value_or(std::vector<std::string>())) {
    const bool partial = name.ends_with(".partial") && name.find(kExtension) != std::string::npos;
    struct stat about = {};
    if (!(name.ends_with(kExtension) || partial) || stat((folder_ / name).c_str(), &about) != 0) {
      continue;
    }
    entries.emplace_back(folder_ / name, about.st_size, absl::TimeFromTimespec(about.st_atim));
    total += about.st_size;
  }
  std::ranges::sort(entries, {}, &Entry::used);
  for (const Entry& entry : entries) {
    if (total <= down_to) break;
    unlink(entry.path.c_str());
    total -= entry.size;
  }
}

}  // namespace tessera
