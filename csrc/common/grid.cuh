// Starts one GPU thread for each index.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "common/kernel.h"

namespace mcg {

// At most 128 registers a thread, so that a multiprocessor has enough loads under way.
template <class Thread>
__global__ void __launch_bounds__(Thread::kThreads, 512 / Thread::kThreads)
    grid(const __grid_constant__ Thread thread, unsigned count) {
  const unsigned index = blockIdx.x * Thread::kThreads + threadIdx.x;
  if (Thread::kBlock || index < count) thread(index);
}

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("mcg: CUDA launch: ") + cudaGetErrorString(status));
  }
}

// Whether one atomic add can take four floats.
inline bool adds_vectors(const Target& target) {
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, target.device));
  return major >= 9;
}

template <class Thread>
void launch_grid(const Thread& thread, unsigned count, const Target& target) {
  const unsigned blocks = (count + Thread::kThreads - 1) / Thread::kThreads;
  // This library has its own copy of the CUDA runtime, which must be told the device too.
  check(cudaSetDevice(target.device));
  grid<<<blocks, Thread::kThreads, 0, static_cast<cudaStream_t>(target.stream)>>>(thread, count);
  check(cudaGetLastError());
}

}  // namespace mcg
