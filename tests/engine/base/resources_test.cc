#include "engine/base/resources.h"

#include <sched.h>

#include <map>
#include <string>
#include <thread>

#include "gtest/gtest.h"
#include "tests/support/files.h"

namespace tessera::testing {
namespace {

using Files = std::map<std::string, std::string>;

constexpr size_t kMiB = 1 << 20;

// `files` are below /sys/fs/cgroup, on a machine with 8 GiB available.
template <typename Result>
Result OnMachine(Result (*measure)(const std::filesystem::path&), const Files& files) {
  const TemporaryFolder root;
  WriteBytes(root.path() / "proc/meminfo", "MemFree: 1 kB\nMemAvailable: 8388608 kB\n");
  WriteBytes(root.path() / "proc/self/cgroup", "4:cpu,cpuacct:/job\n3:memory:/job\n0::/pod/app\n");
  for (const auto& [name, text] : files) WriteBytes(root.path() / "sys/fs/cgroup" / name, text);
  return measure(root.path());
}

int Cores(const Files& files) { return OnMachine(AvailableCores, files); }
size_t Memory(const Files& files) { return OnMachine(AvailableMemory, files); }

TEST(ResourcesTest, CoresFitTheQuota) {
  cpu_set_t mask;
  ASSERT_EQ(sched_getaffinity(0, sizeof(mask), &mask), 0);
  const int all = CPU_COUNT(&mask);
  const auto v1 = [](const char* quota) {
    return Cores({{"cpu/job/cpu.cfs_quota_us", quota}, {"cpu/job/cpu.cfs_period_us", "100000\n"}});
  };
  EXPECT_EQ(v1("50000\n"), 1);
  EXPECT_EQ(v1("200000\n"), std::min(all, 2));
  EXPECT_EQ(v1("-1\n"), all);
  EXPECT_EQ(Cores({{"cpu.max", "50000 100000\n"}}), 1);
  EXPECT_EQ(Cores({{"cpu.max", "150000 100000\n"}}), 1);
  EXPECT_EQ(Cores({{"cpu.max", "200000 100000\n"}}), std::min(all, 2));
  EXPECT_EQ(Cores({{"cpu.max", "max 100000\n"}}), all);
  EXPECT_EQ(Cores({{"pod/cpu.max", "100000 100000\n"}, {"pod/app/cpu.max", "max 100000\n"}}), 1);
  EXPECT_EQ(Cores({{"other/cpu.max", "100000 100000\n"}}), all);
}

TEST(ResourcesTest, CoresFitTheAffinity) {
  std::thread([] {
    cpu_set_t one = {};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(Cores({{"cpu.max", "400000 100000\n"}}), 1);
  }).join();
}

TEST(ResourcesTest, MemoryIsWhatTheLimitLeavesWithCachedFilesDropped) {
  EXPECT_EQ(Memory({{"memory.max", "max\n"}}), 8192 * kMiB);
  EXPECT_EQ(Memory({{"memory/memory.limit_in_bytes", "9223372036854771712\n"}}), 8192 * kMiB);
  EXPECT_EQ(Memory({{"pod/memory.max", "1073741824\n"},
                    {"pod/memory.current", "536870912\n"},
                    {"pod/memory.stat", "anon 5\ninactive_file 1048576\nactive_file 2097152\n"}}),
            515 * kMiB);
  EXPECT_EQ(Memory({{"memory/job/memory.limit_in_bytes", "1073741824\n"},
                    {"memory/job/memory.usage_in_bytes", "536870912\n"},
                    {"memory/job/memory.stat", "inactive_file 7\ntotal_inactive_file 1048576\n"}}),
            513 * kMiB);
  EXPECT_EQ(Memory({{"memory.max", "100\n"}, {"memory.current", "200\n"}}), 0);
}

}  // namespace
}  // namespace tessera::testing
