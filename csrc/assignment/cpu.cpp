#include "common/cpu.h"
#include "assignment/kernels.h"

namespace mcg {

template void launch(const assignment::Assign&, const Target&);

}  // namespace mcg
