// Runs a kernel on a GPU, with a team of neighbouring threads for each item.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "common/block.h"
#include "common/grid.cuh"

namespace mcg {

template <class T, int N, class Kernel>
struct TeamMember {
  static constexpr bool kBlock = Kernel::kPlan.shape == Shape::kBlock;
  static constexpr int kThreads = kBlock ? Kernel::kPlan.threads : 128;  // in a block
  Kernel kernel;
  unsigned team_size;

  MCG_INLINE void operator()(unsigned index) const {
    if constexpr (kBlock) {
      kernel.template run<T, N>(blockIdx.x, Block{int(threadIdx.x), kThreads});
    } else {
      kernel.template run<T, N>(index / team_size, Team{int(index % team_size), int(team_size)});
    }
  }
};

template <class T, int N, class Kernel>
void launch_lanes(const Kernel& kernel, const Target& target) {
  constexpr Plan plan = Kernel::kPlan;
  const Work work = kernel.work();
  if constexpr (N > 1) {
    // Where a vector takes several atomic adds, they coalesce only with a channel for each thread.
    const bool scattered = plan.traits & kAtomic && !adds_vectors(target);
    if (work.channels % N != 0 || !target.aligned || scattered) {
      return launch_lanes<T, 1>(kernel, target);
    }
  }
  int team = plan.shape == Shape::kBlock ? plan.threads : std::min(work.channels / N, plan.threads);
  if (plan.shape == Shape::kWarp) {
    for (team = 32; team > std::min(work.channels / N, plan.threads);) team /= 2;
  }
  const int64_t threads = work.items * team;
  if (threads > UINT32_MAX - 1024) throw std::length_error("mcg: too much work for one launch");
  launch_grid(TeamMember<T, N, Kernel>{kernel, unsigned(team)}, unsigned(threads), target);
}

template <class T, class Kernel>
void launch_typed(const Kernel& kernel, const Target& target) {
  launch_lanes<T, std::min<int>(Kernel::kPlan.lanes, 16 / sizeof(T))>(kernel, target);
}

template <class Kernel>
void launch(const Kernel& kernel, const Target& target) {
  if (target.dtype == Dtype::kFloat32) return launch_typed<float>(kernel, target);
  if constexpr (!(Kernel::kPlan.traits & kRealOnly)) {
    if (target.dtype == Dtype::kFloat16) return launch_typed<__half>(kernel, target);
    if (target.dtype == Dtype::kBFloat16) return launch_typed<__nv_bfloat16>(kernel, target);
  }
  throw std::invalid_argument("mcg: the CUDA kernels take float16, bfloat16 or float32");
}

}  // namespace mcg
