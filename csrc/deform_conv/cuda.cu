#include "common/cuda.cuh"

#include "deform_conv/launches.h"
