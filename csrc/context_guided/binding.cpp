#include "common/binding.h"
#include "context_guided/depthwise.h"
#include "context_guided/norm.h"

namespace mcg::context_guided {
namespace {

// A call whose first tensor is a channels-last map, cut into spans.
struct MapCall : Call {
  MapCall(const Tensor& map, int64_t per_image)
      : Call(map), spans{side(map, 0), side(map, 1), side(map, 2), side(map, 3), int(per_image)} {
    const int64_t pixels = int64_t{spans.height} * spans.width;
    STD_TORCH_CHECK(0 < per_image && per_image <= pixels && pixels < (1 << 30), "mcg: bad spans");
  }

  Buffer map(const Tensor& tensor, int branches = 1) {
    return data(tensor, {spans.batch, spans.height, spans.width, branches * spans.channels});
  }
  Buffer table(const MaybeTensor& tensor, int rows) { return real(tensor, {rows, spans.channels}); }
  Buffer sums(const Tensor& tensor, int rows) {
    return real(tensor, {spans.batch, spans.per_image, rows, spans.channels});
  }
  Normed normed(const Tensor& input, const Tensor& affine) {
    return {spans, map(input), table(affine, 2)};
  }
  Stencil stencil(int64_t dilation) const {
    STD_TORCH_CHECK(dilation > 0, "mcg: the dilation must be positive");
    // Any longer reach misses the map just as this one does.
    const int64_t reach = std::min<int64_t>(dilation, std::max(spans.height, spans.width));
    STD_TORCH_CHECK(reach * (spans.width + 1.0) * spans.channels < (1 << 29),
                    "mcg: the dilation is too long for a map this wide");
    return {spans, int(reach)};
  }

  Spans spans;
};

void moments(Tensor input, Tensor sums) {
  MapCall call(input, side(sums, 1));
  call.run(Moments{call.spans, call.map(input), call.sums(sums, 2)});
}

void pool(Tensor input, Tensor affine, Tensor sums) {
  MapCall call(input, side(sums, 1));
  call.run(Pool{call.normed(input, affine), call.sums(sums, 1)});
}

void activate(Tensor input, Tensor affine, MaybeTensor gate, int64_t spans, Tensor output) {
  MapCall call(input, spans);
  call.run(
      Activate{call.normed(input, affine), call.table(gate, call.spans.batch), call.map(output)});
}

void gradient_sums(Tensor input, Tensor affine, Tensor mean, Tensor grad, Tensor sums) {
  MapCall call(input, side(sums, 1));
  const auto run = [&](auto kernel) {
    call.run(decltype(kernel){call.normed(input, affine), call.real(mean, {call.spans.channels}),
                              call.map(grad), call.sums(sums, kernel.kRows)});
  };
  side(sums, 2) == 2 ? run(GradientSums<false>{}) : run(GradientSums<true>{});
}

void input_gradient(Tensor input, Tensor affine, Tensor terms, MaybeTensor gate,
                    MaybeTensor grad_pooled, Tensor grad, int64_t spans, Tensor grad_input) {
  MapCall call(input, spans);
  const int batch = call.spans.batch;
  call.run(InputGradient{call.normed(input, affine), call.table(terms, 3), call.table(gate, batch),
                         call.table(grad_pooled, batch), call.map(grad), call.map(grad_input)});
}

void depthwise(Tensor input, Tensor filters, int64_t dilation, bool activate, int64_t spans,
               Tensor joint) {
  MapCall call(input, spans);
  call.run(Depthwise{call.stencil(dilation), call.map(input), call.table(filters, kTaps + 2),
                     activate, call.map(joint, 2)});
}

void depthwise_backward(Tensor input, Tensor filters, int64_t dilation, Tensor grad_joint,
                        Tensor grad_input, Tensor sums) {
  MapCall call(input, side(sums, 1));
  const Stencil stencil = call.stencil(dilation);
  const Buffer grad = call.map(grad_joint, 2);
  call.run(
      DepthwiseInputGradient{stencil, call.table(filters, kTaps + 2), grad, call.map(grad_input)});
  call.run(DepthwiseFilterGradient{stencil, call.map(input), grad, call.sums(sums, kTaps + 2)});
}

}  // namespace

#ifndef USE_CUDA
STABLE_TORCH_LIBRARY_FRAGMENT(mcg_kernels, m) {
  m.def("moments(Tensor input, Tensor(a!) sums) -> ()");
  m.def("pool(Tensor input, Tensor affine, Tensor(a!) sums) -> ()");
  m.def("activate(Tensor input, Tensor affine, Tensor? gate, int spans, Tensor(a!) output) -> ()");
  m.def(
      "gradient_sums(Tensor input, Tensor affine, Tensor mean, Tensor grad, Tensor(a!) sums) -> "
      "()");
  m.def(
      "input_gradient(Tensor input, Tensor affine, Tensor terms, Tensor? gate, Tensor? "
      "grad_pooled, Tensor grad, int spans, Tensor(a!) grad_input) -> ()");
  m.def(
      "depthwise(Tensor input, Tensor filters, int dilation, bool activate, int spans, Tensor(a!) "
      "joint) -> ()");
  m.def(
      "depthwise_backward(Tensor input, Tensor filters, int dilation, Tensor grad_joint, "
      "Tensor(a!) grad_input, Tensor(b!) sums) -> ()");
}
#endif

MCG_KERNELS(m) {
  m.impl("moments", TORCH_BOX(&moments));
  m.impl("pool", TORCH_BOX(&pool));
  m.impl("activate", TORCH_BOX(&activate));
  m.impl("gradient_sums", TORCH_BOX(&gradient_sums));
  m.impl("input_gradient", TORCH_BOX(&input_gradient));
  m.impl("depthwise", TORCH_BOX(&depthwise));
  m.impl("depthwise_backward", TORCH_BOX(&depthwise_backward));
}

}  // namespace mcg::context_guided
