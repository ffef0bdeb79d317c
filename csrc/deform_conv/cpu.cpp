#include "common/cpu.h"

#include "deform_conv/launches.h"
