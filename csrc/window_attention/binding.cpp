#include "common/binding.h"

#include "window_attention/kernels.h"

namespace mcg::window_attention {
namespace {

Windows windows_of(Call& call, const Tensor& projected, const MaybeTensor& query, int key,
                   const Tensor& bias) {
  Windows in{side(projected, 0), key, side(projected, 2) - 2 * key};
  STD_TORCH_CHECK(0 < key && key <= kMostKey && in.value > 0, "mcg: bad shape of keys or values");
  in.projected = call.data(projected, {in.windows, kCells, in.width()});
  in.query = call.data(query, {in.windows, kCells, key});
  in.bias = call.scalars(bias, {kCells});
  return in;
}

void window_attention(Tensor projected, Tensor query, Tensor bias, Tensor output) {
  Call call(projected);
  const Windows in = windows_of(call, projected, query, side(query, 2), bias);
  call.run(Attend{in, call.data(output, {in.windows, kCells, in.value}), 1, 0});
}

void cascade_head(Tensor projected, Tensor mix, Tensor bias, int64_t head, Tensor inputs,
                  Tensor output) {
  Call call(projected);
  const Windows in = windows_of(call, projected, {}, side(mix, 1), bias);
  const int heads = side(output, 2) / in.value;
  STD_TORCH_CHECK(0 <= head && head < heads, "mcg: no such head");
  call.run(Attend{in, call.data(output, {in.windows, kCells, heads * in.value}), heads, int(head),
                  call.real(mix, {kMixSide * kMixSide + 1, in.key}),
                  call.data(inputs, {in.windows, kCells, heads * in.value})});
}

void window_attention_backward(Tensor projected, Tensor query, Tensor bias, Tensor grad,
                               Tensor grad_projected, Tensor grad_query, Tensor grad_bias) {
  Call call(projected);
  const Windows in = windows_of(call, projected, query, side(query, 2), bias);
  call.run(AttendBackward{in, call.data(grad, {in.windows, kCells, in.value}),
                          call.data(grad_projected, {in.windows, kCells, in.width()}),
                          call.data(grad_query, {in.windows, kCells, in.key}),
                          call.scalars(grad_bias, {in.windows, kCells})});
}

}  // namespace

MCG_KERNELS(m) {
  MCG_KERNEL(m, window_attention, "Tensor projected, Tensor query, Tensor bias, Tensor(a!) output");
  MCG_KERNEL(
      m, cascade_head,
      "Tensor projected, Tensor mix, Tensor bias, int head, Tensor(a!) inputs, Tensor(b!) output");
  MCG_KERNEL(m, window_attention_backward,
             "Tensor projected, Tensor query, Tensor bias, Tensor grad, Tensor(a!) grad_projected, "
             "Tensor(b!) grad_query, Tensor(c!) grad_bias");
}

}  // namespace mcg::window_attention
