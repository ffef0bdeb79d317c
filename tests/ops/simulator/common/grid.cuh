// Stands in for csrc/common/grid.cuh, the one file that only nvcc can compile.
#pragma once

#include "common/kernel.h"
#include "warp.h"

namespace mcg {

inline bool adds_vectors(const Target&) { return true; }

template <template <class, int, class> class Member, class T, int N, class Kernel>
void launch_grid(const Member<T, N, Kernel>& thread, int64_t count, const Target&) {
  last_launch[0] = N;
  last_launch[1] = thread.team_size;
  last_launch[2] = count;
  simulator::run_grid(thread, count, thread.kThreads, Kernel::kPlan.shape != Shape::kStream);
}

}  // namespace mcg
