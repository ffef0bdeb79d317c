// Vec<T, N> with arithmetic, load, store, scatter_add, sum and sigmoid, for the device at hand.
#pragma once

#ifdef __CUDACC__
#include "common/vec_cuda.cuh"
#else
#include "common/vec_cpu.h"
#endif
