#include "common/cpu.h"

#include "decoder/launches.h"
