// Comes before each .cu file, so that a host compiler takes it for CUDA.
#pragma once

// These would include the real CUDA headers once __CUDACC__ is defined.
#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "warp.h"

#define __CUDACC__
#define __host__
#define __device__
#define __forceinline__ inline
#define __expf expf
#define __shared__ static  // blocks run one after another

using simulator::blockIdx;
using simulator::threadIdx;

inline float __fdividef(float a, float b) { return a / b; }
inline void atomicAdd(float* address, float value) { *address += value; }
inline void __syncthreads() { simulator::barrier(); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __int_as_float(int value) { return std::bit_cast<float>(value); }
inline int __reduce_min_sync(unsigned mask, int value) {
  return int(simulator::exchange(mask, int64_t{value}, simulator::kLeast));
}

template <class V>
V __shfl_xor_sync(unsigned mask, V value, int gap) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = simulator::exchange(mask, bits, gap);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}
