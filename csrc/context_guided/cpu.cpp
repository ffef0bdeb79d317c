#include "common/cpu.h"

#include "context_guided/launches.h"
