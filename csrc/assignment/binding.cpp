#include "common/binding.h"

#include "assignment/kernels.h"

namespace mcg::assignment {
namespace {

void assign(Tensor cost, Tensor count, Tensor duals, Tensor links, Tensor matched) {
  Call call(cost);
  const int problems = side(cost, 0), objects = side(cost, 1), queries = side(cost, 2);
  const int longer = std::max(objects, queries);
  call.run(Assign{problems, objects, queries, call.real(cost, {problems, objects, queries}),
                  call.buffer(count, ScalarType::Long, {problems}),
                  call.buffer(duals, ScalarType::Double, {problems, 3, longer}),
                  call.buffer(links, ScalarType::Int, {problems, 4, longer}),
                  call.buffer(matched, ScalarType::Long, {problems, queries})});
}

}  // namespace

#ifndef USE_CUDA
STABLE_TORCH_LIBRARY_FRAGMENT(mcg_kernels, m) {
  m.def(
      "assign(Tensor cost, Tensor count, Tensor(a!) duals, Tensor(b!) links, Tensor(c!) matched) "
      "-> ()");
}
#endif

MCG_KERNELS(m) { m.impl("assign", TORCH_BOX(&assign)); }

}  // namespace mcg::assignment
