#include "common/cuda.cuh"

#include "window_attention/launches.h"
