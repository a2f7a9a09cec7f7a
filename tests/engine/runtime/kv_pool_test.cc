#include "engine/runtime/kv_pool.h"

#include <algorithm>
#include <random>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/runtime/page_table.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;

class KvPoolTest : public ::testing::Test {
 protected:
  static constexpr int kUnits = 64;

  std::unique_ptr<Backend> backend_ = *MakeCpuBackend({.threads = 1});
  std::unique_ptr<KvPool> pool_ = *KvPool::Create(*backend_, kUnits* kPageAlignment);
};

TEST_F(KvPoolTest, PagesOfMixedSizesTakeTheLowestAddressThatFits) {
  std::mt19937 engine(5);
  std::vector<bool> taken(kUnits);
  std::vector<std::pair<int32_t, int>> held;
  for (int round = 0; round < 3000; ++round) {
    if (!held.empty() && engine() % 5 < 2) {
      std::swap(held[engine() % held.size()], held.back());
      const auto [page, units] = held.back();
      held.pop_back();
      ASSERT_TRUE(pool_->Release(page, units * kPageAlignment));
      std::fill_n(taken.begin() + page, units, false);
    } else {
      const int units = 1 + static_cast<int>(engine() % 5);
      const auto lowest = std::ranges::search_n(taken, units, false).begin() - taken.begin();
      const std::optional<int32_t> page = pool_->Allocate(units * kPageAlignment);
      ASSERT_EQ(page.value_or(kUnits), lowest);
      if (!page) continue;
      held.emplace_back(*page, units);
      std::fill_n(taken.begin() + *page, units, true);
    }
    ASSERT_EQ(pool_->free_bytes(), std::ranges::count(taken, false) * kPageAlignment);
  }
}

TEST_F(KvPoolTest, ASharedLastPageIsCopiedBeforeItIsWritten) {
  PageAccount account{*pool_, {2 * kPageAlignment, 0}};
  {
    PageTable first(account, kSelfCache);
    ASSERT_TRUE(first.Extend(0, 20));
    pool_->data()[4 * kPageAlignment - 1] = std::byte{42};
    PageTable second = first.Share(20);
    EXPECT_EQ(account.held_bytes, 4 * kPageAlignment);

    ASSERT_TRUE(second.Extend(20, 21));
    ASSERT_TRUE(first.Extend(20, 21));

    EXPECT_THAT(first.pages(), ElementsAre(0, 2));
    EXPECT_THAT(second.pages(), ElementsAre(0, 4));
    EXPECT_EQ(pool_->data()[6 * kPageAlignment - 1], std::byte{42});
    EXPECT_EQ(account.held_bytes, 6 * kPageAlignment);
    EXPECT_FALSE(first.Extend(21, kUnits * kPageTokens));
  }
  EXPECT_EQ(account.held_bytes, 0);
  EXPECT_EQ(pool_->free_bytes(), pool_->size());
}

}  // namespace
}  // namespace tessera::testing
