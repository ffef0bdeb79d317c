// N channels in one SIMD register.
#pragma once

#include <cmath>
#include <cstring>

#include "common/kernel.h"

namespace mcg {

template <class T, int N>
struct Register {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T, int N>
using Vec = typename Register<T, N>::type;

template <int N, class T>
MCG_INLINE Vec<T, N> load(const T* address) {
  Vec<T, N> value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T, class V>
MCG_INLINE void store(T* address, V value) {
  std::memcpy(address, &value, sizeof value);
}

// Safe without atomics, because one thread takes a whole run of items.
template <class T, class V>
MCG_INLINE void scatter_add(T* address, V value) {
  store(address, load<sizeof(V) / sizeof(T)>(address) + value);
}

template <class V>
MCG_INLINE auto sum(V value) {
  using T = std::decay_t<decltype(value[0])>;
  constexpr int N = sizeof(V) / sizeof(T);
  if constexpr (N == 1) {
    return T(value[0]);
  } else {
    const T* lanes = reinterpret_cast<const T*>(&value);
    return sum(load<N / 2>(lanes) + load<N / 2>(lanes + N / 2));
  }
}

template <class V>
MCG_INLINE V sigmoid(V x) {
  if constexpr (sizeof(x[0]) == sizeof(double)) {
    for (unsigned i = 0; i < sizeof(V) / sizeof(double); ++i) x[i] = 1 / (1 + std::exp(-x[i]));
    return x;
  } else {
    // libm's exp is scalar. Here exp(t) = 2^n exp(r) with |r| <= ln(2) / 2, good to 3e-7.
    using Bits = Vec<uint32_t, sizeof(V) / sizeof(float)>;
    constexpr float kLimit = 60;            // far from subnormals, which are slow
    constexpr float kRounder = 12582912.f;  // adding 1.5 * 2^23 leaves an integer in the low bits
    V t = -x;
    t = t > kLimit ? V{} + kLimit : t;
    t = t < -kLimit ? V{} - kLimit : t;
    const V rounded = t * 1.44269504f + kRounder;
    const V n = rounded - kRounder;
    const V r = t - n * 0.693359375f + n * 2.12194440e-4f;
    V series = r * (1.f / 720) + 1.f / 120;
    for (float term : {1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) series = series * r + term;
    return 1.f / (1.f + series * (V)(((Bits)rounded + 127) << 23));
  }
}

}  // namespace mcg
