// What this process may use of the machine, in a container or not.
#pragma once

#include <cstddef>
#include <filesystem>

namespace tessera {

// The smaller of the affinity mask and the cgroup (v1 or v2) CPU quota rounded down; at least 1.
// `root` is where /proc and /sys are looked for.
int AvailableCores(const std::filesystem::path& root = "/");

// The bytes that can still be allocated: the smaller of MemAvailable and what the cgroup's limit
// leaves. Cached files count as free, since the kernel can drop them.
size_t AvailableMemory(const std::filesystem::path& root = "/");

}  // namespace tessera
