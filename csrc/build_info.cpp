// What the ops were built with. Needs no tensors, so it loads without torch.
#include <pybind11/pybind11.h>

PYBIND11_MODULE(_build_info, m) {
  m.attr("compiler") = __VERSION__;
  m.attr("torch") = MCG_TORCH_VERSION;
  m.attr("nvcc") = MCG_NVCC_VERSION;
  m.attr("cuda_architectures") = MCG_CUDA_ARCHITECTURES;
}
