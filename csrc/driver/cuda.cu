// Lets Python ask, before any launch, whether this library's CUDA runtime suits the driver.
#include <cuda_runtime.h>

extern "C" __attribute__((visibility("default"))) const char* mcg_driver_problem() {
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
