#include "context_guided/depthwise.h"

namespace mcg {

template void launch(const context_guided::Depthwise&, const Target&);
template void launch(const context_guided::DepthwiseBackward&, const Target&);

}  // namespace mcg
