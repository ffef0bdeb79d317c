#include "window_attention/kernels.h"

namespace mcg {

template void launch(const window_attention::Attend&, const Target&);
template void launch(const window_attention::AttendBackward&, const Target&);

}  // namespace mcg
