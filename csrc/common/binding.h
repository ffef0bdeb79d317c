// Turns tensors into a kernel's arguments. Only torch's stable ABI is used, so that one build
// loads under every supported torch.
#pragma once

#include <sys/mman.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "common/kernel.h"

// MCG_KERNELS(m) { MCG_KERNEL(m, function, "its arguments"); } offers
// torch.ops.mcg_kernels.function. The CPU library, which is always loaded, declares the schemas for
// both.
#ifdef USE_CUDA
#define MCG_DEVICE CUDA
#define MCG_SCHEMAS(declare)
#else
#define MCG_DEVICE CPU
#define MCG_SCHEMAS(declare) \
  STABLE_TORCH_LIBRARY_FRAGMENT(mcg_kernels, m) { declare(m, true); }
#endif
#define MCG_KERNELS_FOR(device, declare) \
  STABLE_TORCH_LIBRARY_IMPL(mcg_kernels, device, m) { declare(m, false); }
#define MCG_KERNELS(m)                                              \
  static void declare(torch::stable::detail::StableLibrary&, bool); \
  MCG_SCHEMAS(declare)                                              \
  MCG_KERNELS_FOR(MCG_DEVICE, declare)                              \
  static void declare(torch::stable::detail::StableLibrary& m, bool schemas)
#define MCG_KERNEL(m, name, arguments) \
  schemas ? m.def(#name "(" arguments ") -> ()") : m.impl(#name, TORCH_BOX(&name))

namespace mcg {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using MaybeTensor = std::optional<Tensor>;
using Tensors = std::vector<Tensor>;
using Sizes = std::initializer_list<int64_t>;

// Of a channels-last map, whose pixels the kernels count in 32 bits.
inline void check_pixels(const Tensor& map) {
  STD_TORCH_CHECK(map.dim() == 4 && map.size(1) * map.size(2) < (1 << 30), "mcg: bad map shape");
}

inline int side(const Tensor& tensor, int dim) {
  STD_TORCH_CHECK(dim < tensor.dim() && tensor.size(dim) < (1 << 30), "mcg: bad tensor shape");
  return static_cast<int>(tensor.size(dim));
}

template <class Numbers>
std::string text(const Numbers& sizes) {
  std::string list;
  for (const int64_t size : sizes) list += (list.empty() ? "" : ", ") + std::to_string(size);
  return "(" + list + ")";
}

// malloc maps a block this large afresh every time, and faulting it in 4 KiB at a time takes longer
// than any kernel here. A hint only, so failure does not matter.
inline void prefer_huge_pages([[maybe_unused]] const Tensor& tensor) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t bytes = tensor.numel() * tensor.element_size();
  if (!tensor.is_cpu() || bytes < 16 * kHugePage) return;
  const auto start = reinterpret_cast<uintptr_t>(tensor.data_ptr());
  const uintptr_t first = (start + kHugePage - 1) & -kHugePage, end = (start + bytes) & -kHugePage;
  madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

// One launch. Checks each tensor, since the kernels trust their arguments.
class Call {
 public:
  explicit Call(const Tensor& first) : first_(first) {}

  Buffer buffer(const MaybeTensor& tensor, ScalarType type, Sizes sizes) {
    if (!tensor) return {};
    const auto actual = tensor->sizes();
    STD_TORCH_CHECK(std::equal(sizes.begin(), sizes.end(), actual.begin(), actual.end()),
                    "mcg: expected shape ", text(sizes), " but got ", text(actual));
    STD_TORCH_CHECK(tensor->scalar_type() == type, "mcg: the tensors' types do not fit together");
    STD_TORCH_CHECK(tensor->is_contiguous(), "mcg: expected a contiguous tensor");
    STD_TORCH_CHECK(tensor->is_cuda() == first_.is_cuda() &&
                        tensor->get_device_index() == first_.get_device_index(),
                    "mcg: expected all tensors on one device");
    aligned_ &= reinterpret_cast<uintptr_t>(tensor->data_ptr()) % 16 == 0;
    prefer_huge_pages(*tensor);
    return {tensor->data_ptr()};
  }

  // A tensor of the first one's type.
  Buffer data(const MaybeTensor& tensor, Sizes sizes) {
    return buffer(tensor, first_.scalar_type(), sizes);
  }

  // A tensor of type Real<T>.
  Buffer real(const MaybeTensor& tensor, Sizes sizes) {
    return buffer(tensor, dtype() == Dtype::kFloat64 ? ScalarType::Double : ScalarType::Float,
                  sizes);
  }

  // The same, for a tensor that the kernel reads one element at a time, from any address.
  Buffer scalars(const MaybeTensor& tensor, Sizes sizes) {
    const bool aligned = aligned_;
    const Buffer checked = real(tensor, sizes);
    aligned_ = aligned;
    return checked;
  }

  template <class Kernel>
  void run(const Kernel& kernel) const {
    if (kernel.work().items == 0 || kernel.work().channels == 0) return;
    STD_TORCH_CHECK(kernel.work().items <= UINT32_MAX, "mcg: too much work for one launch");
    Target target{dtype(), aligned_, first_.get_device_index(), nullptr};
#ifdef USE_CUDA
    const torch::stable::accelerator::DeviceGuard guard(target.device);
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(target.device, &target.stream));
#endif
    launch(kernel, target);
  }

 private:
  Dtype dtype() const {
    const ScalarType type = first_.scalar_type();
    if (type == ScalarType::Half) return Dtype::kFloat16;
    if (type == ScalarType::BFloat16) return Dtype::kBFloat16;
    if (type == ScalarType::Float) return Dtype::kFloat32;
    STD_TORCH_CHECK(type == ScalarType::Double, "mcg: expected a floating-point tensor");
    return Dtype::kFloat64;
  }

  const Tensor& first_;
  bool aligned_ = true;
};

}  // namespace mcg
