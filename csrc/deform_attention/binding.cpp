#include "common/binding.h"
#include "deform_attention/kernels.h"

namespace mcg::deform_attention {
namespace {

// Height and width of each level in turn.
using Shapes = std::vector<int64_t>;

Sampling sampling(Call& call, const Tensor& value, const Shapes& shapes, const Tensor& location,
                  const Tensor& weight) {
  Sampling in{side(value, 0), side(value, 1),  side(weight, 1), side(weight, 2),
              side(value, 3), side(weight, 3), side(weight, 4), side(value, 2)};
  STD_TORCH_CHECK(in.levels <= kMaxLevels && shapes.size() == 2 * size_t(in.levels),
                  "mcg: expected a height and a width for each of at most 8 levels");
  STD_TORCH_CHECK(in.value_heads == in.heads || in.value_heads == 1, "mcg: bad head count");
  STD_TORCH_CHECK(int64_t{in.value_heads} * in.channels < (1 << 30), "mcg: bad tensor shape");
  int64_t tokens = 0;
  for (int l = 0; l < in.levels; ++l) {
    const int64_t height = shapes[2 * l], width = shapes[2 * l + 1];
    STD_TORCH_CHECK(height > 0 && width > 0, "mcg: a level is empty");
    STD_TORCH_CHECK(height <= in.tokens / width, "mcg: a level has more pixels than the values");
    in.level[l] = {int(height), int(width), int(tokens)};
    tokens += height * width;
  }
  in.value = call.data(value, {in.batch, tokens, in.value_heads, in.channels});
  in.location = call.real(location, {in.batch, in.queries, in.heads, in.levels, in.points, 2});
  in.weight = call.real(weight, {in.batch, in.queries, in.heads, in.levels, in.points});
  return in;
}

void attend(Tensor value, Shapes shapes, Tensor location, Tensor weight, Tensor output) {
  Call call(value);
  const Sampling in = sampling(call, value, shapes, location, weight);
  call.run(Attend{in, call.data(output, {in.batch, in.queries, in.heads, in.channels})});
}

void attend_backward(Tensor value, Shapes shapes, Tensor location, Tensor weight,
                     Tensor grad_output, Tensor grad_value, Tensor grad_location,
                     Tensor grad_weight) {
  Call call(value);
  const Sampling in = sampling(call, value, shapes, location, weight);
  call.run(AttendBackward{
      in, call.data(grad_output, {in.batch, in.queries, in.heads, in.channels}),
      call.real(grad_value, {in.batch, in.tokens, in.value_heads, in.channels}),
      call.real(grad_location, {in.batch, in.queries, in.heads, in.levels, in.points, 2}),
      call.real(grad_weight, {in.batch, in.queries, in.heads, in.levels, in.points})});
}

}  // namespace

MCG_KERNELS(m) {
  MCG_KERNEL(m, attend,
             "Tensor value, int[] shapes, Tensor location, Tensor weight, Tensor(a!) output");
  MCG_KERNEL(m, attend_backward,
             "Tensor value, int[] shapes, Tensor location, Tensor weight, Tensor grad_output, "
             "Tensor(a!) grad_value, Tensor(b!) grad_location, Tensor(c!) grad_weight");
}

}  // namespace mcg::deform_attention
