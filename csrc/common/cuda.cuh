// Runs a kernel on a GPU, with a team of neighbouring threads for each item.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "common/grid.cuh"
#include "common/vec.h"

namespace mcg {

template <class T, int N, class Kernel>
struct TeamMember {
  Kernel kernel;
  int team_size;

  MCG_INLINE void operator()(int64_t index) const {
    kernel.template run<T, N>(index / team_size, Team{int(index % team_size), team_size});
  }
};

template <class T, int N, class Kernel>
void launch_lanes(const Kernel& kernel, const Target& target) {
  const Work work = kernel.work();
  if constexpr (N > 1) {
    if (work.channels % N != 0 || !target.aligned) return launch_lanes<T, 1>(kernel, target);
  }
  int team_size = work.channels / N;
  if (Kernel::kShape == Shape::kTeamStream) team_size = std::min(team_size, 16);
  if (Kernel::kShape == Shape::kWarp) {
    // A power of two within a warp, so that the team can sum by shuffles.
    for (team_size = 32; team_size > work.channels;) team_size /= 2;
  }
  launch_grid(TeamMember<T, N, Kernel>{kernel, team_size}, work.items * team_size, target);
}

template <class T, class Kernel>
void launch_typed(const Kernel& kernel, const Target& target) {
  constexpr Shape shape = Kernel::kShape;
  constexpr int lanes = shape == Shape::kWarp ? 1 : shape == Shape::kStencil ? 4 : 16 / sizeof(T);
  launch_lanes<T, lanes>(kernel, target);
}

template <class Kernel>
void launch(const Kernel& kernel, const Target& target) {
  switch (target.dtype) {
    case Dtype::kFloat16:
      return launch_typed<__half>(kernel, target);
    case Dtype::kBFloat16:
      return launch_typed<__nv_bfloat16>(kernel, target);
    case Dtype::kFloat32:
      return launch_typed<float>(kernel, target);
    default:
      throw std::invalid_argument("mcg: the CUDA kernels take float16, bfloat16 or float32");
  }
}

}  // namespace mcg
