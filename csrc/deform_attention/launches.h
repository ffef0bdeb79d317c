#include "deform_attention/kernels.h"

namespace mcg {

template void launch(const deform_attention::Attend&, const Target&);
template void launch(const deform_attention::AttendBackward&, const Target&);

}  // namespace mcg
