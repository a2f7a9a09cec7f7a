#include "engine/base/resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

// The number at position `skip` among a file's words, counted from after the word `label` if one
// is given. Empty for "max" and -1, which mean no limit.
std::optional<int64_t> ReadNumber(const fs::path& file, std::string_view label = {}, int skip = 0) {
  std::ifstream in(file);
  std::string word;
  while (word != label && in >> word) {
  }
  for (int i = 0; i <= skip; ++i) in >> word;
  int64_t number = 0;
  if (!in || !absl::SimpleAtoi(word, &number) || number < 0) return std::nullopt;
  return number;
}

// The folders of the process's cgroup and its ancestors, each of whose limits applies. A container
// often mounts its own group at the top, so some of these may not exist.
std::vector<fs::path> CgroupFolders(const fs::path& root, const char* controller) {
  const fs::path top = root / "sys/fs/cgroup";
  std::vector<fs::path> folders = {top, top / controller};
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string line; std::getline(in, line);) {  // "id:controllers:path"
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const bool is_v2 = fields[1].empty();
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!is_v2 && std::ranges::count(controllers, controller) == 0) continue;
    fs::path folder = is_v2 ? top : top / controller;
    for (const fs::path& part : fs::path(fields[2]).relative_path()) {
      folders.push_back(folder /= part);
    }
  }
  return folders;
}

}  // namespace

int AvailableCores(const fs::path& root) {
  cpu_set_t mask;
  int64_t cores = sched_getaffinity(0, sizeof(mask), &mask) == 0
                      ? CPU_COUNT(&mask)
                      : std::thread::hardware_concurrency();
  const auto limit = [&](std::optional<int64_t> quota, std::optional<int64_t> period) {
    if (quota && period > 0) cores = std::min(cores, *quota / *period);
  };
  for (const fs::path& group : CgroupFolders(root, "cpu")) {
    limit(ReadNumber(group / "cpu.max"), ReadNumber(group / "cpu.max", {}, 1));
    limit(ReadNumber(group / "cpu.cfs_quota_us"), ReadNumber(group / "cpu.cfs_period_us"));
  }
  return std::max<int64_t>(cores, 1);
}

size_t AvailableMemory(const fs::path& root) {
  const std::optional<int64_t> kibibytes = ReadNumber(root / "proc/meminfo", "MemAvailable:");
  int64_t bytes = kibibytes ? *kibibytes * 1024 : sysconf(_SC_AVPHYS_PAGES) * getpagesize();
  for (const fs::path& group : CgroupFolders(root, "memory")) {
    const auto limit = [&](const char* limit_file, const char* usage_file,
                           const std::string& prefix) {
      const std::optional<int64_t> allowed = ReadNumber(group / limit_file);
      if (!allowed) return;
      int64_t used = ReadNumber(group / usage_file).value_or(0);
      for (const char* cached : {"active_file", "inactive_file"}) {
        used -= ReadNumber(group / "memory.stat", prefix + cached).value_or(0);
      }
      bytes = std::min(bytes, *allowed - std::max<int64_t>(used, 0));
    };
    limit("memory.max", "memory.current", "");
    limit("memory.limit_in_bytes", "memory.usage_in_bytes", "total_");
  }
  return std::max<int64_t>(bytes, 0);
}

}  // namespace tessera
