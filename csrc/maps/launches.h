#include "maps/kernels.h"

namespace mcg {

template void launch(const maps::MaxPool<false>&, const Target&);
template void launch(const maps::MaxPool<true>&, const Target&);
template void launch(const maps::MaxPoolBackward&, const Target&);
template void launch(const maps::SumPool&, const Target&);
template void launch(const maps::Images&, const Target&);

}  // namespace mcg
