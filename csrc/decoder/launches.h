#include "decoder/sampling.h"
#include "decoder/tokens.h"

namespace mcg {

template void launch(const decoder::Sample&, const Target&);
template void launch(const decoder::SampleBackward&, const Target&);
template void launch(const decoder::LayerNorm&, const Target&);
template void launch(const decoder::LayerNormBackward&, const Target&);
template void launch(const decoder::Score&, const Target&);
template void launch(const decoder::Refine&, const Target&);

}  // namespace mcg
