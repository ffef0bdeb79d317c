#include "common/binding.h"
#include "deform_conv/kernels.h"

namespace mcg::deform_conv {
namespace {

// Kernel size, stride, padding and dilation, each as (y, x).
using Window = std::vector<int64_t>;

// `points` has the output's height and width.
Sampling geometry(Call& call, const Tensor& input, const Tensor& points, int groups,
                  const Window& window) {
  check_pixels(input);
  STD_TORCH_CHECK(window.size() == 8, "mcg: a window has eight numbers");
  for (const int64_t number : window) {
    STD_TORCH_CHECK(0 <= number && number < (1 << 15), "mcg: a window's numbers must be 0..32767");
  }
  const auto axis = [&](int i) {
    return Axis{side(input, 1 + i), side(points, 1 + i), int(window[i]),
                int(window[2 + i]), int(window[4 + i]),  int(window[6 + i])};
  };
  Sampling in{side(input, 0), side(input, 3), groups, axis(0), axis(1)};
  STD_TORCH_CHECK(in.groups > 0 && in.channels % in.groups == 0, "mcg: bad offset groups");
  in.input = call.data(input, {in.batch, in.y.input, in.x.input, in.channels});
  return in;
}

Sampling sampling(Call& call, const Tensor& input, const Tensor& offset, const Tensor& mask,
                  const Window& window) {
  Sampling in = geometry(call, input, mask, side(mask, 3), window);
  in.offset = call.real(offset, {in.batch, in.y.output, in.x.output, in.groups, in.taps(), 2});
  in.mask = call.real(mask, {in.batch, in.y.output, in.x.output, in.groups, in.taps()});
  return in;
}

Buffer column_buffer(Call& call, const Sampling& in, const Tensor& columns) {
  return call.data(columns, {in.batch, in.y.output, in.x.output, in.taps(), in.channels});
}

void gather_columns(Tensor input, Tensor offset, Tensor mask, Window window, Tensor columns) {
  Call call(input);
  const Sampling in = sampling(call, input, offset, mask, window);
  call.run(Gather{in, column_buffer(call, in, columns)});
}

void gather_packed(Tensor input, Tensor packed, Tensor bias, Window window, Tensor columns) {
  Call call(input);
  Sampling in = geometry(call, input, packed, 1, window);
  in.packed_width = side(packed, 3);
  STD_TORCH_CHECK(in.packed_width >= 3 * window[0] * window[1], "mcg: too few offsets and masks");
  in.packed = call.data(packed, {in.batch, in.y.output, in.x.output, in.packed_width});
  in.packed_bias = call.real(bias, {in.packed_width});
  call.run(Gather{in, column_buffer(call, in, columns)});
}

void scatter_columns(Tensor input, Tensor offset, Tensor mask, Window window, Tensor grad_columns,
                     Tensor grad_input, Tensor grad_offset, Tensor grad_mask) {
  Call call(input);
  const Sampling in = sampling(call, input, offset, mask, window);
  const int slices = side(grad_mask, 0);
  STD_TORCH_CHECK(slices > 0 && in.channels / in.groups % slices == 0, "mcg: bad channel slices");
  call.run(Scatter{
      in, slices, column_buffer(call, in, grad_columns),
      call.real(grad_input, {in.batch, in.y.input, in.x.input, in.channels}),
      call.real(grad_offset, {slices, in.batch, in.y.output, in.x.output, in.groups, in.taps(), 2}),
      call.real(grad_mask, {slices, in.batch, in.y.output, in.x.output, in.groups, in.taps()})});
}

}  // namespace

MCG_KERNELS(m) {
  MCG_KERNEL(m, gather_columns,
             "Tensor input, Tensor offset, Tensor mask, int[] window, Tensor(a!) columns");
  MCG_KERNEL(m, gather_packed,
             "Tensor input, Tensor packed, Tensor bias, int[] window, Tensor(a!) columns");
  MCG_KERNEL(m, scatter_columns,
             "Tensor input, Tensor offset, Tensor mask, int[] window, Tensor grad_columns, "
             "Tensor(a!) grad_input, Tensor(b!) grad_offset, Tensor(c!) grad_mask");
}

}  // namespace mcg::deform_conv
