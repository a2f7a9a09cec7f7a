#pragma once

namespace tessera {

template <typename T, typename U>
constexpr T DivideUp(T value, U divisor) {
  return (value + static_cast<T>(divisor) - 1) / static_cast<T>(divisor);
}

template <typename T, typename U>
constexpr T RoundUp(T value, U multiple) {
  return DivideUp(value, multiple) * static_cast<T>(multiple);
}

}  // namespace tessera
