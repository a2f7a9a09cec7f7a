// What the cuBLASLt stand-in needs of the emulated runtime. Thread-safe.
#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <string>

namespace tessera::emulator {

// Queues work that returns what went wrong, or nothing.
void Enqueue(cudaStream_t stream, std::function<std::string()> work);

// Whether the bytes lie within one allocation of cudaMalloc.
bool OnDevice(const void* first, size_t bytes);

}  // namespace tessera::emulator
