#include "common/cpu.h"

#include "window_attention/launches.h"
