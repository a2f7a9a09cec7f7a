#pragma once

#include <vector>

#include "engine/runtime/runner.h"
#include "tests/support/backends/backends.h"
#include "tests/support/graphs/random_graphs.h"
#include "tests/support/graphs/slow_graph.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {

// A float32 sum of a few thousand terms, against the same sum in double.
inline constexpr float kFloatRounding = 1e-5F;

class OpTest : public BackendTest {
 protected:
  using Items = std::vector<std::vector<HostTensor>>;

  Items RandomItems(const std::vector<Extent>& extents, int channels, float amplitude = 1) {
    Items items;
    for (const Extent extent : extents)
      items.push_back({random.Tensor(extent, channels, amplitude)});
    return items;
  }

  // Packed, each item must match the slow twin, and have the bits that it gets alone.
  static void Check(const Graph& graph, const Items& items,
                    Precision precision = Precision::kFloat32, float tolerance = kFloatRounding) {
    ASSERT_OK_AND_ASSIGN(const auto runner, Runner::Create(graph, backend(), {precision}));
    SCOPED_TRACE(PrintGraph(runner->graph()));
    ASSERT_OK_AND_ASSIGN(const Items packed, runner->Run(items));
    for (size_t i = 0; i < items.size(); ++i) {
      EXPECT_TRUE(IsNear(packed[i][0], SlowRun(runner->graph(), items[i])[0], tolerance))
          << "item " << i;
      if (items.size() == 1) continue;
      ASSERT_OK_AND_ASSIGN(const Items alone, runner->Run({&items[i], 1}));
      EXPECT_TRUE(HasSameBits(packed[i][0], alone[0][0])) << "item " << i;
    }
  }

  RandomValues random;
};

}  // namespace tessera::testing
