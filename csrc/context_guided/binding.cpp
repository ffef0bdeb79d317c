#include "common/binding.h"

#include "context_guided/depthwise.h"

namespace mcg::context_guided {
namespace {

Map map_of(Call& call, const Tensor& input, const MaybeTensor& norm, const Tensor& filters) {
  check_pixels(input);
  Map map{side(input, 0), side(input, 1), side(input, 2), side(input, 3)};
  map.input = call.data(input, {map.batch, map.height, map.width, map.channels});
  map.norm = call.real(norm, {2, map.channels});
  map.filters = call.real(filters, {kFilterRows, map.channels});
  return map;
}

void depthwise(Tensor input, MaybeTensor norm, Tensor filters, Tensor joint, MaybeTensor sums) {
  Call call(input);
  const Map map = map_of(call, input, norm, filters);
  call.run(Depthwise{map, call.data(joint, {map.batch, map.height, map.width, 2 * map.channels}),
                     call.real(sums, {int64_t{map.batch} * map.squares(), 2, 2 * map.channels})});
}

void depthwise_backward(Tensor input, MaybeTensor norm, Tensor filters, Tensor grad_joint,
                        Tensor grad_input, Tensor sums) {
  Call call(input);
  const Map map = map_of(call, input, norm, filters);
  call.run(DepthwiseBackward{
      map, call.data(grad_joint, {map.batch, map.height, map.width, 2 * map.channels}),
      call.data(grad_input, {map.batch, map.height, map.width, map.channels}),
      call.real(sums, {int64_t{map.batch} * map.squares(), kFilterRows, map.channels})});
}

}  // namespace

MCG_KERNELS(m) {
  MCG_KERNEL(m, depthwise,
             "Tensor input, Tensor? norm, Tensor filters, Tensor(a!) joint, Tensor(b!)? sums");
  MCG_KERNEL(m, depthwise_backward,
             "Tensor input, Tensor? norm, Tensor filters, Tensor grad_joint, Tensor(a!) "
             "grad_input, Tensor(b!) sums");
}

}  // namespace mcg::context_guided
