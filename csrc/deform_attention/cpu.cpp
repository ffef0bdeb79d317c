#include "common/cpu.h"

#include "deform_attention/launches.h"
