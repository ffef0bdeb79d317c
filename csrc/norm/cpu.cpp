#include "common/cpu.h"

#include "norm/launches.h"
