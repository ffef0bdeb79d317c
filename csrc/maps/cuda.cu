#include "common/cuda.cuh"

#include "maps/launches.h"
