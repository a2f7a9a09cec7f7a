#pragma once

#include <string>

#include "engine/base/status.h"
#include "gmock/gmock.h"

namespace tessera::testing {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches a Status or StatusOr with this code whose message contains `text`.
MATCHER_P2(FailsWith, code, text, "") {
  const absl::Status& status = StatusOf(arg);
  *result_listener << status;
  return status.code() == code && std::string(status.message()).find(text) != std::string::npos;
}

}  // namespace tessera::testing

#define ASSERT_OK(...) ASSERT_EQ(::tessera::testing::StatusOf(__VA_ARGS__), ::absl::OkStatus())
#define EXPECT_OK(...) EXPECT_EQ(::tessera::testing::StatusOf(__VA_ARGS__), ::absl::OkStatus())

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSERT_OK_AND_ASSIGN(target, ...)               \
  auto TESSERA_JOIN(result_, __LINE__) = (__VA_ARGS__); \
  ASSERT_OK(TESSERA_JOIN(result_, __LINE__));           \
  target = *std::move(TESSERA_JOIN(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
