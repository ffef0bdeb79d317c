#include "common/cpu.h"

#include "assignment/launches.h"
