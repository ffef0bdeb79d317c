#include "common/cuda.cuh"

#include "assignment/launches.h"
