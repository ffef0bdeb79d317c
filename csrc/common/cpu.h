// Runs a kernel on torch's thread pool, with the widest vectors that fit its channels.
#pragma once

#include <torch/csrc/stable/c/shim.h>

#include <stdexcept>

#include "common/vec.h"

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
      local.template run<T, N>(unsigned(item), {0, 1});
    }
  };
  if (torch_parallel_for(0, work.items / work.run_length, 1, runs, &kernel) != 0) {
    throw std::runtime_error("mcg: torch's thread pool failed");
  }
}

template <class T, class Kernel>
void launch_typed(const Kernel& kernel) {
  launch_lanes<T, Kernel::kPlan.lanes == 1 ? 1 : kVectorBytes / sizeof(Real<T>)>(kernel);
}

template <class Kernel>
void launch(const Kernel& kernel, const Target& target) {
  if (target.dtype == Dtype::kFloat32) return launch_typed<float>(kernel);
  if (target.dtype == Dtype::kFloat64) return launch_typed<double>(kernel);
  // Only processors with AVX-512 multiply bfloat16 matrices fast, so only they meet such maps.
  if constexpr (kVectorBytes == 64 && !(Kernel::kPlan.traits & kRealOnly)) {
    if (target.dtype == Dtype::kBFloat16) return launch_typed<BFloat16>(kernel);
  }
  throw std::invalid_argument("mcg: the CPU kernels take float32 or float64");
}

}  // namespace mcg
