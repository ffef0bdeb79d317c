#include "common/cuda.cuh"
#include "context_guided/depthwise.h"
#include "context_guided/norm.h"

namespace mcg {

template void launch(const context_guided::Moments&, const Target&);
template void launch(const context_guided::Pool&, const Target&);
template void launch(const context_guided::Activate&, const Target&);
template void launch(const context_guided::GradientSums<false>&, const Target&);
template void launch(const context_guided::GradientSums<true>&, const Target&);
template void launch(const context_guided::InputGradient&, const Target&);
template void launch(const context_guided::Depthwise&, const Target&);
template void launch(const context_guided::DepthwiseInputGradient&, const Target&);
template void launch(const context_guided::DepthwiseFilterGradient&, const Target&);

}  // namespace mcg
