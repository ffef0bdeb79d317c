// What a kernel is, on any device.
//
// A kernel is a plain struct that holds its arguments and offers
//   static constexpr Plan kPlan;
//   Work work() const;
//   template <class T, int N> void run(unsigned item, Team team) const;
// `run` handles one item, N channels at a time, on tensors of element type T. The members of a
// team share an item between them. cpu.h and cuda.cuh supply the loop over items.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define MCG_INLINE __device__ __forceinline__
#define MCG_ANYWHERE __host__ MCG_INLINE  // for what `work` needs too
#define MCG_UNROLL _Pragma("unroll")
#define MCG_SHARED alignas(16) __shared__  // one copy for a block
#else
#define MCG_INLINE inline __attribute__((always_inline))
#define MCG_ANYWHERE MCG_INLINE
#define MCG_UNROLL _Pragma("GCC unroll 20")
#define MCG_SHARED alignas(64)
#endif

namespace mcg {

#ifdef __CUDACC__
constexpr bool kGpu = true;
#else
constexpr bool kGpu = false;
#endif

enum class Dtype { kFloat16, kBFloat16, kFloat32, kFloat64 };

// Coordinates, statistics and sums are never narrower than float.
template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class V>
MCG_ANYWHERE constexpr V lesser(V a, V b) {
  return b < a ? b : a;
}

template <class V>
MCG_ANYWHERE constexpr V greater(V a, V b) {
  return b > a ? b : a;
}

MCG_ANYWHERE constexpr int parts_of(int whole, int part) { return (whole + part - 1) / part; }

// A tensor's memory, which takes its type inside `run`.
struct Buffer {
  void* address = nullptr;

  template <class T>
  MCG_INLINE T* as() const {
    return static_cast<T*>(address);
  }
  MCG_INLINE explicit operator bool() const { return address != nullptr; }
};

struct Work {
  int64_t items;  // fewer than 2^32, since a GPU divides 64-bit numbers slowly
  int channels;   // N divides this
  // Runs of this many items may add to the same addresses; different runs never do.
  int64_t run_length = 1;
};

// What a team is on a GPU.
enum class Shape {
  kStream,  // a thread for each N channels, none of which may wait for another
  kWarp,    // the same, as a power of two within a warp, so that members can cooperate
  kBlock,   // a whole block, with shared memory
};

enum Traits {
  kRealOnly = 1,  // its first tensor is never in half precision
  kAtomic = 2,    // it calls scatter_add
};

constexpr int kBlockThreads = 256;

struct Plan {
  Shape shape;
  int lanes = 8;                // the most channels for a GPU thread; 1 also holds on the CPU
  int threads = kBlockThreads;  // the most in a team
  int traits = 0;
};

// On the CPU a team is one thread. All members of a team must call these together.
struct Team {
  int member;
  int size;

#ifdef __CUDACC__
  MCG_INLINE unsigned lanes() const {
    return (0xffffffffu >> (32 - size)) << (threadIdx.x % 32 - member);
  }
  template <class V>
  MCG_INLINE V partner(V value, int gap) const {
    return __shfl_xor_sync(lanes(), value, gap);
  }
#else
  template <class V>
  MCG_INLINE V partner(V value, int) const {
    return value;
  }
#endif

  // Every member gets the result.
  template <class R, class Combine>
  MCG_INLINE R reduce(R value, Combine combine) const {
    for (int gap = size / 2; gap > 0; gap /= 2) value = combine(value, partner(value, gap));
    return value;
  }

  template <class R>
  MCG_INLINE R sum(R value) const {
    return reduce(value, [](R a, R b) { return a + b; });
  }
};

struct Target {
  Dtype dtype;
  bool aligned;  // every buffer starts on a 16-byte boundary
  int device;
  void* stream;
};

// Defined by cpu.h or cuda.cuh, and instantiated for each kernel in its op's launches.h.
template <class Kernel>
void launch(const Kernel& kernel, const Target& target);

}  // namespace mcg
