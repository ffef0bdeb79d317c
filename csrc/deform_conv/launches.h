#include "deform_conv/kernels.h"

namespace mcg {

template void launch(const deform_conv::Gather&, const Target&);
template void launch(const deform_conv::Scatter&, const Target&);

}  // namespace mcg
