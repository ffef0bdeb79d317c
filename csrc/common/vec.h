// Vec<T, N>: N channels of a tensor of type T, widened to Real<T>, for the device at hand.
//
// Both versions offer arithmetic, fetch and widen (the two halves of load), store, scatter_add,
// sum, sigmoid, and lanewise(f, vectors...), whose f may compare and choose.
#pragma once

#ifdef __CUDACC__
#include "common/vec_cuda.cuh"
#else
#include "common/vec_cpu.h"
#endif

namespace mcg {

template <int N, class T>
MCG_INLINE Vec<T, N> load(const T* address) {
  return widen(fetch<N>(address));
}

template <class T>
MCG_INLINE Real<T> load_one(const T* address) {
  return sum(load<1>(address));
}

template <class T>
MCG_INLINE void store_one(T* address, Real<T> value) {
  store(address, Vec<T, 1>{} + value);
}

enum class Activation { kNone, kRelu, kSilu };

template <class V>
MCG_INLINE V activate(V z, Activation activation) {
  if (activation == Activation::kSilu) return z * sigmoid(z);
  if (activation == Activation::kNone) return z;
  return lanewise([](auto x) { return x < 0 ? decltype(x){} : x; }, z);  // keeps NaN
}

// grad times the activation's slope at z.
template <class V>
MCG_INLINE V through(V grad, V z, Activation activation) {
  if (activation == Activation::kNone) return grad;
  if (activation == Activation::kRelu) {
    return lanewise([](auto g, auto x) { return x <= 0 ? decltype(g){} : g; }, grad, z);
  }
  const V sigma = sigmoid(z);
  return grad * (sigma + z * (sigma - sigma * sigma));
}

}  // namespace mcg
