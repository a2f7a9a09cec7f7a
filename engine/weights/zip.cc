#include "engine/weights/zip.h"

#include "engine/weights/byte_reader.h"

namespace tessera {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kDirectoryEnd = "PK\5\6";
constexpr std::string_view kZip64Locator = "PK\6\7";
constexpr size_t kZip64LocatorBytes = 20;
constexpr size_t kDirectoryEndBytes = 22;
constexpr size_t kMaxTrailerBytes = kDirectoryEndBytes + 0xFFFF;  // With its comment.
constexpr uint64_t kSeeZip64Field = 0xFFFFFFFF;

absl::Status Damaged() { return InvalidArgument("the zip archive is damaged or cut short"); }

absl::StatusOr<std::string_view> FindDirectory(std::string_view archive) {
  const size_t trailer = archive.size() - std::min(archive.size(), kMaxTrailerBytes);
  size_t end = archive.substr(trailer).rfind(kDirectoryEnd);
  if (end == std::string_view::npos) return Damaged();
  end += trailer;
  if (end + kDirectoryEndBytes > archive.size()) return Damaged();

  ByteReader record(archive, end + 12);
  int width = 4;
  if (end >= kZip64LocatorBytes &&
      archive.substr(end - kZip64LocatorBytes).starts_with(kZip64Locator)) {
    record = ByteReader(archive, ByteReader(archive, end - 12).Unsigned(8));
    record.Take(40);
    width = 8;
  }
  const uint64_t size = record.Unsigned(width);
  ByteReader start(archive, record.Unsigned(width));
  const std::string_view directory = start.Take(size);
  if (!record.ok() || !start.ok()) return Damaged();
  return directory;
}

std::string_view Zip64Fields(ByteReader extras) {
  while (extras.ok()) {
    const uint64_t id = extras.Unsigned(2);
    const std::string_view fields = extras.Take(extras.Unsigned(2));
    if (id == 1) return fields;
  }
  return {};
}

}  // namespace

absl::StatusOr<ZipMembers> ListZipMembers(std::string_view archive) {
  TESSERA_ASSIGN_OR_RETURN(const std::string_view directory, FindDirectory(archive));
  ZipMembers members;
  for (ByteReader entry(directory); !entry.rest().empty();) {
    if (entry.Take(4) != kDirectoryEntry) return Damaged();
    entry.Take(6);  // Versions and flags.
    const uint64_t compression = entry.Unsigned(2);
    entry.Take(8);  // Time and checksum.
    uint64_t stored_size = entry.Unsigned(4);
    uint64_t size = entry.Unsigned(4);
    const uint64_t name_size = entry.Unsigned(2);
    const uint64_t extras_size = entry.Unsigned(2);
    const uint64_t comment_size = entry.Unsigned(2);
    entry.Take(8);  // Disk and attributes.
    uint64_t offset = entry.Unsigned(4);
    const std::string_view name = entry.Take(name_size);
    ByteReader wide(Zip64Fields(ByteReader(entry.Take(extras_size))));
    entry.Take(comment_size);
    for (uint64_t* field : {&size, &stored_size, &offset}) {
      if (*field == kSeeZip64Field) *field = wide.Unsigned(8);
    }
    if (compression != 0) {
      return Unsupported("zip member ", name, " is compressed; save the file with torch.save");
    }

    ByteReader member(archive, offset);
    if (member.Take(4) != kLocalHeader) return Damaged();
    member.Take(22);
    const uint64_t local_name_size = member.Unsigned(2);
    member.Take(local_name_size + member.Unsigned(2));  // Its extras differ from the directory's.
    members[name] = member.Take(size);
    if (!entry.ok() || !wide.ok() || !member.ok()) return Damaged();
  }
  return members;
}

}  // namespace tessera
