// Runs a kernel on torch's thread pool, with the widest vectors that fit its channels.
#pragma once

#include <torch/csrc/stable/c/shim.h>

#include <stdexcept>

#include "common/kernel.h"

namespace mcg {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int N, class Kernel>
void launch_lanes(Kernel kernel) {
  const Work work = kernel.work();
  if constexpr (N > 1) {
    if (work.channels % N != 0) return launch_lanes<T, (N > 4 ? 4 : 1)>(kernel);
  }
  const auto runs = [](int64_t begin, int64_t end, void* context) {
    // A local copy tells the compiler that stores cannot change the arguments.
    const Kernel local = *static_cast<const Kernel*>(context);
    const int64_t length = local.work().run_length;
    for (int64_t item = begin * length; item < end * length; ++item) {
      local.template run<T, N>(item, Team{0, 1});
    }
  };
  if (torch_parallel_for(0, work.items / work.run_length, 1, runs, &kernel) != 0) {
    throw std::runtime_error("mcg: torch's thread pool failed");
  }
}

template <class Kernel>
void launch(const Kernel& kernel, const Target& target) {
  switch (target.dtype) {
    case Dtype::kFloat32:
      return launch_lanes<float, kVectorBytes / 4>(kernel);
    case Dtype::kFloat64:
      return launch_lanes<double, kVectorBytes / 8>(kernel);
    default:
      throw std::invalid_argument("mcg: the CPU kernels take float32 or float64");
  }
}

}  // namespace mcg
