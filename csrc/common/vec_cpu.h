// N channels in one SIMD register.
#pragma once

#include <cmath>
#include <cstring>

#include "common/kernel.h"

#ifdef __AVX512F__
#include <immintrin.h>
#endif

namespace mcg {

template <class T, int N>
struct Register {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};

struct BFloat16 {
  uint16_t bits;
};

template <class T, int N>
using Vec = typename Register<Real<T>, N>::type;

// A CPU gains nothing by putting off the conversion.
template <class T, int N>
using Raw = Vec<T, N>;

template <class V>
MCG_INLINE V widen(V value) {
  return value;
}

template <int N, class T>
MCG_INLINE Vec<T, N> fetch(const T* address) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    typename Register<uint16_t, N>::type bits;
    std::memcpy(&bits, address, sizeof bits);
#ifdef __AVX512F__
    if constexpr (N == 16)
      return (Vec<T, N>)_mm512_slli_epi32(_mm512_cvtepu16_epi32((__m256i)bits), 16);
#endif
    return (Vec<T, N>)(__builtin_convertvector(bits, typename Register<uint32_t, N>::type) << 16);
  } else {
    Vec<T, N> value;
    std::memcpy(&value, address, sizeof value);
    return value;
  }
}

template <class T, class V>
MCG_INLINE void store(T* address, V value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    constexpr int N = sizeof(V) / sizeof(float);
    using Bits = typename Register<uint32_t, N>::type;
    const Bits bits = (Bits)value, nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    const Bits rounded = value == value ? nearest_even : Bits{} + 0x7fc0;
    const auto halves = __builtin_convertvector(rounded, typename Register<uint16_t, N>::type);
    std::memcpy(address, &halves, sizeof halves);
  } else {
    std::memcpy(address, &value, sizeof value);
  }
}

template <class F, class... V>
MCG_INLINE auto lanewise(F f, V... values) {
  return f(values...);
}

// Safe without atomics, because one thread takes a whole run of items.
template <class T, class V>
MCG_INLINE void scatter_add(T* address, V value) {
  store(address, fetch<sizeof(V) / sizeof(T)>(address) + value);
}

template <class V>
MCG_INLINE auto sum(V value) {
  using T = std::decay_t<decltype(value[0])>;
  constexpr int N = sizeof(V) / sizeof(T);
  if constexpr (N == 1) {
    return T(value[0]);
  } else {
    const T* lanes = reinterpret_cast<const T*>(&value);
    return sum(fetch<N / 2>(lanes) + fetch<N / 2>(lanes + N / 2));
  }
}

template <class V>
MCG_INLINE V sigmoid(V x) {
  if constexpr (sizeof(x[0]) == sizeof(double)) {
    for (unsigned i = 0; i < sizeof(V) / sizeof(double); ++i) x[i] = 1 / (1 + std::exp(-x[i]));
    return x;
  } else {
    // libm's exp is scalar. Here exp(t) = 2^n exp(r) with |r| <= ln(2) / 2, good to 3e-7.
    using Bits = typename Register<uint32_t, sizeof(V) / sizeof(float)>::type;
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
