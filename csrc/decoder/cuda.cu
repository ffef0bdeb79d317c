#include "common/cuda.cuh"

#include "decoder/launches.h"
