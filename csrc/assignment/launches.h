#include "assignment/kernels.h"

namespace mcg {

template void launch(const assignment::Cost&, const Target&);
template void launch(const assignment::Assign&, const Target&);

}  // namespace mcg
