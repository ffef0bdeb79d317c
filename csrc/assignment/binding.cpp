#include "common/binding.h"

#include "assignment/kernels.h"

namespace mcg::assignment {
namespace {

Problems problems_of(Call& call, const Tensor& cost, const Tensor& count) {
  Problems in{side(cost, 0), side(cost, 1), side(cost, 2), side(count, 0)};
  STD_TORCH_CHECK(in.problems == 0 || (in.lists > 0 && in.problems % in.lists == 0),
                  "mcg: expected shape (", in.problems, ") of the counts");
  in.count = call.buffer(count, ScalarType::Long, {in.lists});
  in.cost = call.real(cost, {in.problems, in.objects, in.queries});
  return in;
}

void matching_cost(Tensor logits, Tensor boxes, Tensor labels, Tensor truth, Tensor count,
                   std::vector<double> weights, Tensor cost) {
  Call call(cost);
  const Problems in = problems_of(call, cost, count);
  const int all = side(logits, 1), classes = side(logits, 2);
  STD_TORCH_CHECK(weights.size() == 3 && classes > 0 && all >= in.queries,
                  "mcg: bad matching cost");
  call.run(Cost{in, classes, all, call.real(logits, {in.problems, all, classes}),
                call.real(boxes, {in.problems, all, 4}),
                call.buffer(labels, ScalarType::Long, {in.lists, in.objects}),
                call.real(truth, {in.lists, in.objects, 4}), weights[0], weights[1], weights[2]});
}

void assign(Tensor cost, Tensor count, Tensor duals, Tensor links, Tensor matched) {
  Call call(cost);
  const Problems in = problems_of(call, cost, count);
  const int longer = std::max(in.objects, in.queries);
  call.run(Assign{in, call.buffer(duals, ScalarType::Double, {in.problems, 3, longer}),
                  call.buffer(links, ScalarType::Int, {in.problems, 4, longer}),
                  call.buffer(matched, ScalarType::Long, {in.problems, in.queries})});
}

}  // namespace

MCG_KERNELS(m) {
  MCG_KERNEL(m, matching_cost,
             "Tensor logits, Tensor boxes, Tensor labels, Tensor truth, Tensor count, float[] "
             "weights, Tensor(a!) cost");
  MCG_KERNEL(m, assign,
             "Tensor cost, Tensor count, Tensor(a!) duals, Tensor(b!) links, Tensor(c!) matched");
}

}  // namespace mcg::assignment
