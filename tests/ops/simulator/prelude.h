// Comes before each .cu file, so that a host compiler takes it for CUDA.
#pragma once

// These would include the real CUDA headers once __CUDACC__ is defined.
#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <cmath>
#include <cstring>

#include "warp.h"

#define __CUDACC__
#define __host__
#define __device__
#define __forceinline__ inline
#define __expf expf

using simulator::threadIdx;

inline float __fdividef(float a, float b) { return a / b; }
inline void atomicAdd(float* address, float value) { *address += value; }
inline void __syncwarp(unsigned mask) { simulator::exchange(mask, 0, 0); }

template <class V>
V __shfl_xor_sync(unsigned mask, V value, int gap) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = simulator::exchange(mask, bits, gap);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}
