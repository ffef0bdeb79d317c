#include "common/cuda.cuh"

#include "context_guided/launches.h"
