#include "common/cpu.h"

#include "maps/launches.h"
