#include "common/binding.h"

#include "maps/kernels.h"

namespace mcg::maps {
namespace {

struct PoolCall : Call {
  explicit PoolCall(const Tensor& smaller)
      : Call(smaller),
        sides{side(smaller, 0), side(smaller, 1), side(smaller, 2), side(smaller, 3)} {}

  Buffer map(const MaybeTensor& tensor, int64_t times = 1) {
    return data(tensor, {sides.batch, times * sides.height, times * sides.width, sides.channels});
  }

  Sides sides;
};

void max_pool(Tensor input, Tensor output, MaybeTensor winner) {
  PoolCall call(output);
  const Buffer from = call.map(input, 2), to = call.map(output);
  winner ? call.run(MaxPool<true>{call.sides, from, to, call.map(winner)})
         : call.run(MaxPool<false>{call.sides, from, to});
}

void max_pool_backward(Tensor grad, Tensor winner, Tensor grad_input) {
  PoolCall call(grad);
  call.run(MaxPoolBackward{call.sides, call.map(grad), call.map(winner), call.map(grad_input, 2)});
}

void sum_pool(Tensor input, Tensor output) {
  PoolCall call(output);
  call.run(SumPool{call.sides, call.map(input, 2), call.map(output)});
}

void to_images(Tensor bytes, MaybeTensor colour, Tensor images) {
  Call call(images);
  check_pixels(images);
  const int batch = side(images, 0), height = side(images, 1), width = side(images, 2),
            channels = side(images, 3);
  STD_TORCH_CHECK(3 <= channels && channels <= Images::kMostChannels, "mcg: bad channel count");
  call.run(Images{batch, height * width, channels,
                  call.buffer(bytes, ScalarType::Byte, {batch, height, width, 3}),
                  call.scalars(colour, {batch, 3, 3}),
                  call.data(images, {batch, height, width, channels})});
}

}  // namespace

MCG_KERNELS(m) {
  MCG_KERNEL(m, max_pool, "Tensor input, Tensor(a!) output, Tensor(b!)? winner");
  MCG_KERNEL(m, max_pool_backward, "Tensor grad, Tensor winner, Tensor(a!) grad_input");
  MCG_KERNEL(m, sum_pool, "Tensor input, Tensor(a!) output");
  MCG_KERNEL(m, to_images, "Tensor bytes, Tensor? colour, Tensor(a!) images");
}

}  // namespace mcg::maps
