#include "common/cuda.cuh"

#include "deform_attention/launches.h"
