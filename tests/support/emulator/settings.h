#pragma once

#include <cstddef>
#include <cstdint>

namespace tessera::emulator {

enum class Order : uint8_t { kVarying, kForward, kReverse, kShuffled };

enum class Blas : uint8_t {
  kWorking,
  kMissing,       // The library is not installed.
  kDeclines,      // It offers no algorithm.
  kEvenRowsOnly,  // Its algorithms turn out not to take an odd number of rows.
};

// The GPU is small, so that small tests reach the code for work that fills one.
struct Settings {
  Order order = Order::kVarying;
  Blas blas = Blas::kWorking;
  int major = 9;  // Of the compute capability.
  int multiprocessors = 4;
  int l2_bytes = 256 << 10;
  size_t memory_bytes = size_t{4} << 30U;
};

// Work is counted as it is queued.
struct Counts {
  int64_t launches = 0;
  int64_t allocations = 0;
  int64_t blas_products = 0;
  int64_t blas_heuristics = 0;
};

// Of the one emulated GPU. Use them only while no other thread drives it.
inline Settings settings;
inline Counts counts;

}  // namespace tessera::emulator
