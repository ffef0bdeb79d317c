// N channels in one thread's registers: float whatever the tensor's type.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>

#include "common/kernel.h"

namespace mcg {

template <int N>
struct Floats {
  float lane[N];
};

template <class T, int N>
using Vec = Floats<N>;

#define MCG_LANES(expression)                                         \
  Floats<N> result;                                                   \
  MCG_UNROLL for (int i = 0; i < N; ++i) result.lane[i] = expression; \
  return result

#define MCG_OPERATOR(op)                                       \
  template <int N>                                             \
  MCG_INLINE Floats<N> operator op(Floats<N> a, Floats<N> b) { \
    MCG_LANES(a.lane[i] op b.lane[i]);                         \
  }                                                            \
  template <int N>                                             \
  MCG_INLINE Floats<N> operator op(Floats<N> a, float b) {     \
    MCG_LANES(a.lane[i] op b);                                 \
  }

MCG_OPERATOR(+)
MCG_OPERATOR(-)
MCG_OPERATOR(*)

template <int N>
MCG_INLINE void operator+=(Floats<N>& a, Floats<N> b) {
  a = a + b;
}

// torch's build flags turn the half types' own conversions off.
MCG_INLINE float widen(float value) { return value; }
MCG_INLINE float widen(__half value) { return __half2float(value); }
MCG_INLINE float widen(__nv_bfloat16 value) { return __bfloat162float(value); }
MCG_INLINE void narrow(float value, float& to) { to = value; }
MCG_INLINE void narrow(float value, __half& to) { to = __float2half(value); }
MCG_INLINE void narrow(float value, __nv_bfloat16& to) { to = __float2bfloat16(value); }

// The alignment lets the compiler move up to 16 bytes in one instruction.
template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Packed {
  T lane[N];
};

// Fetched but not yet widened, so that more loads can be under way in fewer registers.
template <class T, int N>
using Raw = Packed<T, N>;

// Copied as plain words, or the compiler may split one wide access into an access for each lane.
template <int kBytes>
struct alignas(kBytes < 16 ? kBytes : 16) Words {
  std::conditional_t<kBytes == 2, uint16_t, uint32_t> word[(kBytes + 3) / 4];
};

template <int N, class T>
MCG_INLINE Raw<T, N> fetch(const T* address) {
  const auto words = *reinterpret_cast<const Words<N * sizeof(T)>*>(address);
  Raw<T, N> raw;
  memcpy(&raw, &words, sizeof raw);
  return raw;
}

template <class T, int N>
MCG_INLINE Floats<N> widen(const Packed<T, N>& packed) {
  MCG_LANES(widen(packed.lane[i]));
}

template <class T, int N>
MCG_INLINE void store(T* address, Floats<N> value) {
  Packed<T, N> packed;
  MCG_UNROLL for (int i = 0; i < N; ++i) narrow(value.lane[i], packed.lane[i]);
  Words<N * sizeof(T)> words;
  memcpy(&words, &packed, sizeof words);
  *reinterpret_cast<decltype(words)*>(address) = words;
}

template <class F, int N, class... V>
MCG_INLINE Floats<N> lanewise(F f, Floats<N> first, V... rest) {
  MCG_LANES(f(first.lane[i], rest.lane[i]...));
}

template <int N>
MCG_INLINE void scatter_add(float* address, Floats<N> value) {
#if __CUDA_ARCH__ >= 900
  if constexpr (N == 4) {
    const float* v = value.lane;
    atomicAdd(reinterpret_cast<float4*>(address), make_float4(v[0], v[1], v[2], v[3]));
    return;
  }
#endif
  MCG_UNROLL for (int i = 0; i < N; ++i) atomicAdd(address + i, value.lane[i]);
}

template <int N>
MCG_INLINE float sum(Floats<N> value) {
  float total = 0;
  MCG_UNROLL for (int i = 0; i < N; ++i) total += value.lane[i];
  return total;
}

template <int N>
MCG_INLINE Floats<N> sigmoid(Floats<N> x) {
  MCG_LANES(__fdividef(1, 1 + __expf(-x.lane[i])));
}

#undef MCG_OPERATOR
#undef MCG_LANES

}  // namespace mcg
