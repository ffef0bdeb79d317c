// The team of a Shape::kBlock kernel: a block of threads on a GPU, and one thread on the CPU.
#pragma once

#include "common/vec.h"

namespace mcg {

constexpr int kBlockSize = kGpu ? kBlockThreads : 1;

template <class R>
MCG_INLINE void keep_least(R& value, int& rank, R other_value, int other_rank) {
  if (other_value < value || (other_value == value && other_rank < rank)) {
    value = other_value;
    rank = other_rank;
  }
}

// All members must call these together.
struct Block {
  int member;
  int size;

  MCG_INLINE void sync() const {
#ifdef __CUDACC__
    __syncthreads();
#endif
  }

  // The members stand in rows of `columns`. Writes the first `count` channels of the rows' sum.
  // Members past the last whole row must bring zeros.
  template <class V, class R>
  MCG_INLINE void sum_columns(V value, int columns, int count, R* out) const {
#ifdef __CUDACC__
    constexpr int N = sizeof(V) / sizeof(R);
    MCG_SHARED R rows[kBlockThreads * N];
    int height = size / columns, slot = member;
    if (32 % columns == 0) {
      for (int gap = 16; gap >= columns; gap /= 2) {
        MCG_UNROLL for (R& lane : value.lane) lane += __shfl_xor_sync(~0u, lane, gap);
      }
      height = size / 32;
      slot = member % 32 < columns ? member / 32 * columns + member % 32 : -1;
    }
    sync();
    if (slot >= 0) store(rows + slot * N, value);
    sync();
    for (int c = member; c < count; c += size) {
      R total = 0;
      for (int row = 0; row < height; ++row) total += rows[row * columns * N + c];
      out[c] = total;
    }
#else
    store(out, value);
#endif
  }

  // Leaves every member with the least value, and the least rank that has it. `turn` starts at 0
  // and belongs to this function, which alternates between two buffers to save a barrier.
  template <class R>
  MCG_INLINE void share_least(R& value, int& rank, int& turn) const {
#ifdef __CUDACC__
    MCG_SHARED R values[2][32];
    MCG_SHARED int ranks[2][32];
    least_in_warp(value, rank);
    if (member % 32 == 0) values[turn][member / 32] = value, ranks[turn][member / 32] = rank;
    sync();
    const int warp = member % 32 < size / 32 ? member % 32 : 0;
    value = values[turn][warp], rank = ranks[turn][warp];
    least_in_warp(value, rank);
    turn ^= 1;
#endif
  }

#ifdef __CUDACC__
 private:
  static MCG_INLINE void least_in_warp(double& value, int& rank) {
    for (int gap = 16; gap > 0; gap /= 2) {
      const double other = __shfl_xor_sync(~0u, value, gap);
      keep_least(value, rank, other, __shfl_xor_sync(~0u, rank, gap));
    }
  }

  static MCG_INLINE void least_in_warp(float& value, int& rank) {
    // As integers that order as the floats do, one instruction finds the least.
    const auto ordered = [](int bits) { return bits < 0 ? bits ^ INT32_MAX : bits; };
    const int key = ordered(__float_as_int(value)), best = __reduce_min_sync(~0u, key);
    rank = __reduce_min_sync(~0u, key == best ? rank : INT32_MAX);
    value = __int_as_float(ordered(best));
  }
#endif
};

// Sums `count` rows, `stride` apart, of N channels each, at kSums places `gap` apart.
// `totals` is shared, and whole on return.
template <int N, int kSums, class T, class R>
MCG_INLINE void sum_rows(Block block, const T* first, int count, int64_t stride, int gap,
                         R (&totals)[kSums][N]) {
  constexpr int kAhead = 8 / kSums;
  Vec<T, N> total[kSums] = {};
  for (int row = block.member; row < count; row += kAhead * block.size) {
    Raw<T, N> raw[kAhead][kSums] = {};
    MCG_UNROLL for (int i = 0; i < kAhead; ++i) {
      const int at = row + i * block.size;
      MCG_UNROLL for (int k = 0; k < kSums; ++k) {
        if (at < count) raw[i][k] = fetch<N>(first + at * stride + k * gap);
      }
    }
    MCG_UNROLL for (int k = 0; k < kSums; ++k) {
      Vec<T, N> part = {};
      MCG_UNROLL for (int i = 0; i < kAhead; ++i) part += widen(raw[i][k]);
      total[k] += part;
    }
  }
  MCG_UNROLL for (int k = 0; k < kSums; ++k) block.sum_columns(total[k], 1, N, totals[k]);
  block.sync();
}

}  // namespace mcg
