// What a kernel is, on any device.
//
// A kernel is a plain struct that holds its arguments and offers
//   Work work() const;
//   template <class T, int N> void run(int64_t item, Team team) const;
// `run` handles one item, N channels at a time, on tensors of element type T. The members of a
// team share an item's channels between them. cpu.h and cuda.cuh supply the loop over items.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define MCG_INLINE __device__ __forceinline__
#define MCG_ANYWHERE __host__ MCG_INLINE  // for what `work` needs too
#define MCG_UNROLL _Pragma("unroll")
#else
#define MCG_INLINE inline __attribute__((always_inline))
#define MCG_ANYWHERE MCG_INLINE
#define MCG_UNROLL _Pragma("GCC unroll 20")
#endif

namespace mcg {

enum class Dtype { kFloat16, kBFloat16, kFloat32, kFloat64 };

// Coordinates, statistics and sums are never narrower than float.
template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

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
  int64_t items;
  int channels;  // of one item
  // Runs of this many items may add to the same addresses; different runs never do.
  int64_t run_length = 1;
};

// How a kernel's teams are laid out on a GPU.
enum class Shape {
  kStream,      // 16-byte loads, one thread for each
  kTeamStream,  // 16-byte loads, several a thread, so that an item's set-up is done less often
  kStencil,     // 4 channels a thread, so that its filter taps fit in registers
  kWarp,        // 1 channel a thread, so that atomic adds coalesce; members can cooperate
};

MCG_INLINE void keep_least(double& value, int& rank, double other_value, int other_rank) {
  if (other_value < value || (other_value == value && other_rank < rank)) {
    value = other_value;
    rank = other_rank;
  }
}

// On the CPU a team is one thread. Only Shape::kWarp teams may call these, all members together.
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
  MCG_INLINE void sync() const { __syncwarp(lanes()); }
#else
  template <class V>
  MCG_INLINE V partner(V value, int) const {
    return value;
  }
  MCG_INLINE void sync() const {}
#endif

  // Writes the sum of the members' values.
  template <class R>
  MCG_INLINE void store_sum(R* address, R value) const {
    for (int gap = size / 2; gap > 0; gap /= 2) value += partner(value, gap);
    if (member == 0) *address = value;
  }

  // Leaves every member with the least value, and the least rank that has it.
  MCG_INLINE void share_least(double& value, int& rank) const {
    for (int gap = size / 2; gap > 0; gap /= 2) {
      const double other_value = partner(value, gap);
      keep_least(value, rank, other_value, partner(rank, gap));
    }
  }
};

struct Target {
  Dtype dtype;
  bool aligned;  // every buffer starts on a 16-byte boundary
  int device;
  void* stream;
};

// Defined by cpu.h or cuda.cuh, and instantiated in each op's cpu.cpp and cuda.cu.
template <class Kernel>
void launch(const Kernel& kernel, const Target& target);

}  // namespace mcg
