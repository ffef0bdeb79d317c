#include "assignment/kernels.h"
#include "common/cuda.cuh"

namespace mcg {

template void launch(const assignment::Assign&, const Target&);

}  // namespace mcg
