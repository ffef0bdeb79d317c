#include "norm/passes.h"

namespace mcg {

template void launch(const norm::Moments<1>&, const Target&);
template void launch(const norm::Moments<2>&, const Target&);
template void launch(const norm::Tabulate&, const Target&);
template void launch(const norm::GradientTerms&, const Target&);
template void launch(const norm::ColumnSums&, const Target&);
template void launch(const norm::Gate&, const Target&);
template void launch(const norm::Apply<norm::kAbsent>&, const Target&);
template void launch(const norm::Apply<norm::kAbsent, true>&, const Target&);
template void launch(const norm::Apply<norm::kResidual>&, const Target&);
template void launch(const norm::Apply<norm::kNormed>&, const Target&);
template void launch(const norm::GradientSums<norm::kAbsent>&, const Target&);
template void launch(const norm::GradientSums<norm::kAbsent, true>&, const Target&);
template void launch(const norm::GradientSums<norm::kResidual>&, const Target&);
template void launch(const norm::GradientSums<norm::kNormed>&, const Target&);
template void launch(const norm::InputGradient<norm::kAbsent>&, const Target&);
template void launch(const norm::InputGradient<norm::kAbsent, true>&, const Target&);
template void launch(const norm::InputGradient<norm::kResidual>&, const Target&);
template void launch(const norm::InputGradient<norm::kNormed>&, const Target&);

}  // namespace mcg
