// Starts one GPU thread for each index.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "common/kernel.h"

namespace mcg {

constexpr int kBlockThreads = 128;

// Asking for only one block a multiprocessor stops ptxas from spilling registers to fit more.
template <class Thread>
__global__ void __launch_bounds__(kBlockThreads, 1) grid(const Thread thread, int64_t count) {
  const int64_t index = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (index < count) thread(index);
}

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("mcg: CUDA launch: ") + cudaGetErrorString(status));
  }
}

template <class Thread>
void launch_grid(const Thread& thread, int64_t count, const Target& target) {
  const int64_t blocks = (count + kBlockThreads - 1) / kBlockThreads;
  if (blocks > INT32_MAX) throw std::length_error("mcg: too much work for one CUDA launch");
  // This library has its own copy of the CUDA runtime, which must be told the device too.
  check(cudaSetDevice(target.device));
  grid<<<blocks, kBlockThreads, 0, static_cast<cudaStream_t>(target.stream)>>>(thread, count);
  check(cudaGetLastError());
}

}  // namespace mcg
