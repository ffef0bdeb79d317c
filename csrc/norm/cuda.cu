#include "common/cuda.cuh"

#include "norm/launches.h"
