// A block of fibers. Each runs alone until it must wait for others, so a missing sync shows.
#pragma once

#include <cstdint>
#include <functional>

namespace simulator {

inline struct ThreadIndex {
  unsigned x;
} threadIdx, blockIdx;

constexpr int kLeast = -1;  // as a gap: the least of the values, which are signed

// Calls thread(index) for each index below `count`. Threads that never cooperate need no fibers.
void run_grid(const std::function<void(int64_t)>& thread, int64_t count, int block_threads,
              bool cooperative);

// Waits for the whole block.
void barrier();

// Waits for the lanes in `mask`, then returns the value that this lane xor `gap` brought.
// Aborts on anything that CUDA leaves undefined.
uint64_t exchange(unsigned mask, uint64_t value, int gap);

}  // namespace simulator

// Channels a thread, threads a team, and threads in all.
extern "C" int64_t last_launch[3];
