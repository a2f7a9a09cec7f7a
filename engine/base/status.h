// Helpers around absl::Status. Bad requests and bad files return a status; TESSERA_CHECK is for
// our own broken invariants.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace tessera {

// Abseil's string_view is a type of its own in Debian's and Ubuntu's builds.
inline absl::string_view AbslView(std::string_view text) { return {text.data(), text.size()}; }

namespace internal {
inline absl::string_view Piece(std::string_view text) { return AbslView(text); }
template <typename T>
  requires(!std::is_same_v<T, std::string_view>)
const T& Piece(const T& value) {
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): used within one expression.
}
[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);
}  // namespace internal

// absl::StrCat that also takes std::string_view.
template <typename... Pieces>
std::string Cat(const Pieces&... pieces) {
  return absl::StrCat(internal::Piece(pieces)...);
}

template <typename... Pieces>
absl::Status InvalidArgument(const Pieces&... pieces) {
  return absl::InvalidArgumentError(Cat(pieces...));
}

// Well-formed input that Tessera does not implement.
template <typename... Pieces>
absl::Status Unsupported(const Pieces&... pieces) {
  return absl::UnimplementedError(Cat(pieces...));
}

// Puts "`context`: " before the message of an error, and keeps its code.
absl::Status WithContext(const absl::Status& status, std::string_view context);

}  // namespace tessera

#define TESSERA_CHECK(condition) \
  ((condition) ? void(0) : ::tessera::internal::CheckFailed(#condition, __FILE__, __LINE__))

#define TESSERA_RETURN_IF_ERROR(expression)                                      \
  do {                                                                           \
    if (::absl::Status returned = (expression); !returned.ok()) return returned; \
  } while (false)

#define TESSERA_JOIN_EXPANDED(a, b) a##b
#define TESSERA_JOIN(a, b) TESSERA_JOIN_EXPANDED(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TESSERA_ASSIGN_OR_RETURN(target, ...)                                                 \
  auto TESSERA_JOIN(result_, __LINE__) = (__VA_ARGS__);                                       \
  if (!TESSERA_JOIN(result_, __LINE__).ok()) return TESSERA_JOIN(result_, __LINE__).status(); \
  target = *std::move(TESSERA_JOIN(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
