// For tests that run once on every back end:
//
//   class MyTest : public BackendTest {};
//   TESSERA_ON_EVERY_BACKEND(MyTest);
//   TEST_P(MyTest, Works) { ... backend() ... }
#pragma once

#include <string>
#include <vector>

#include "engine/backend/backend.h"
#include "gtest/gtest.h"

namespace tessera::testing {

// Every back end that this machine can run, such as "Cpu_avx2".
std::vector<std::string> BackendNames();
// Made on first use, and kept until the program ends.
Backend& TestBackend(const std::string& name);

class BackendTest : public ::testing::TestWithParam<std::string> {
 protected:
  static Backend& backend() { return TestBackend(GetParam()); }
};

}  // namespace tessera::testing

#define TESSERA_ON_EVERY_BACKEND(suite)                                                      \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::ValuesIn(::tessera::testing::BackendNames()), \
                           [](const auto& instance) { return instance.param; })
