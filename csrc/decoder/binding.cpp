#include "common/binding.h"

#include <numeric>

#include "decoder/sampling.h"
#include "decoder/tokens.h"

namespace mcg::decoder {
namespace {

// For each level in turn: the first head's first channel, its channels, and the step to the next.
using Layout = std::vector<int64_t>;

Sampling sampling(Call& call, const Tensor& raw, int64_t raw_start, const Tensor& boxes,
                  const Tensors& maps, const Layout& layout, int64_t heads, int64_t points) {
  STD_TORCH_CHECK(0 < maps.size() && maps.size() <= kMaxLevels && layout.size() == 3 * maps.size(),
                  "mcg: expected at most 8 levels");
  STD_TORCH_CHECK(0 < points && points <= kMaxPoints && 0 < heads && heads < (1 << 15),
                  "mcg: bad heads or points");
  Sampling in{side(raw, 0), side(raw, 1), int(heads), int(maps.size()), int(points)};
  in.raw_width = side(raw, 2), in.raw_start = int(raw_start);
  STD_TORCH_CHECK(0 <= raw_start && raw_start + 3 * heads * in.levels * points <= in.raw_width,
                  "mcg: too few offsets and logits");
  for (int l = 0; l < in.levels; ++l) {
    const Tensor& map = maps[l];
    const int64_t start = layout[3 * l], channels = layout[3 * l + 1], step = layout[3 * l + 2];
    check_pixels(map);
    STD_TORCH_CHECK(start >= 0 && channels > 0 && step >= 0 &&
                        start + (heads - 1) * step + channels <= side(map, 3),
                    "mcg: a head reads past its map's channels");
    in.level[l] = {call.data(map, {in.batch, side(map, 1), side(map, 2), side(map, 3)}),
                   {},
                   side(map, 1),
                   side(map, 2),
                   side(map, 3),
                   int(start),
                   int(channels),
                   int(step),
                   in.row};
    for (const int64_t number : {start, channels, step, map.size(3)})
      in.unit = std::gcd(in.unit, int(number));
    in.row += int(channels);
  }
  in.row += kMaxLevels;
  in.raw = call.data(raw, {in.batch, in.queries, in.raw_width});
  in.boxes = call.scalars(boxes, {in.batch, in.queries, 4});
  return in;
}

void sample_levels(Tensor raw, int64_t raw_start, Tensor boxes, Tensors maps, Layout layout,
                   int64_t points, Tensor output) {
  Call call(raw);
  const Sampling in = sampling(call, raw, raw_start, boxes, maps, layout, side(output, 0), points);
  call.run(Sample{in, call.data(output, {in.heads, int64_t{in.batch} * in.queries, in.row})});
}

void sample_levels_backward(Tensor raw, Tensor boxes, Tensors maps, Layout layout, int64_t points,
                            Tensor grad, Tensors grad_maps, Tensor grad_raw) {
  Call call(raw);
  Sampling in = sampling(call, raw, 0, boxes, maps, layout, side(grad, 0), points);
  STD_TORCH_CHECK(grad_maps.size() == maps.size(), "mcg: expected a gradient for each map");
  for (int l = 0; l < in.levels; ++l) {
    Level& level = in.level[l];
    level.grad = call.real(grad_maps[l], {in.batch, level.height, level.width, level.stride});
  }
  call.run(SampleBackward{
      in, call.data(grad, {in.heads, int64_t{in.batch} * in.queries, in.row}),
      call.data(grad_raw, {in.batch, in.queries, 3 * in.heads * in.levels * in.points})});
}

Sum sum_of(Call& call, const Tensor& x, const Tensor& y, const Tensor& weight, double eps) {
  const int rows = side(x, 0), channels = side(x, 1);
  return {rows,
          channels,
          call.data(x, {rows, channels}),
          call.data(y, {rows, channels}),
          call.real(weight, {channels}),
          eps};
}

void layer_norm(Tensor x, Tensor y, Tensor weight, Tensor bias, double eps, Tensor output) {
  Call call(x);
  const Sum in = sum_of(call, x, y, weight, eps);
  call.run(
      LayerNorm{in, call.real(bias, {in.channels}), call.data(output, {in.rows, in.channels})});
}

void layer_norm_backward(Tensor x, Tensor y, Tensor weight, double eps, Tensor grad,
                         Tensor grad_sum, Tensor products) {
  Call call(x);
  const Sum in = sum_of(call, x, y, weight, eps);
  call.run(LayerNormBackward{in, call.data(grad, {in.rows, in.channels}),
                             call.data(grad_sum, {in.rows, in.channels}),
                             call.data(products, {in.rows, 2 * in.channels})});
}

void score_tokens(Tensor projected, int64_t spread, Tensor bias, double eps, int64_t first_token,
                  Tensor scores) {
  Call call(projected);
  const int batch = side(projected, 0), tokens = side(projected, 1), width = side(projected, 2),
            classes = side(bias, 0), all = side(scores, 1);
  STD_TORCH_CHECK(spread > 0 && spread % 8 == 0 && width % 8 == 0 && spread + classes <= width &&
                      first_token >= 0 && first_token + tokens <= all,
                  "mcg: bad shape of tokens");
  call.run(Score{batch, tokens, width, int(spread), classes, all, int(first_token), eps,
                 call.data(projected, {batch, tokens, width}), call.scalars(bias, {classes}),
                 call.scalars(scores, {batch, all})});
}

void refine(Tensor change, Tensor boxes, bool as_logits, Tensor layer, Tensor refined,
            Tensor hidden) {
  Call call(change);
  const int rows = side(change, 0), width = side(change, 1), channels = side(layer, 1);
  STD_TORCH_CHECK(width >= 4, "mcg: a box has four numbers");
  call.run(Refine{rows, channels, width, as_logits, call.scalars(boxes, {rows, 4}),
                  call.scalars(refined, {rows, 4}), call.data(change, {rows, width}),
                  call.real(layer, {5, channels}), call.data(hidden, {rows, channels})});
}

}  // namespace

MCG_KERNELS(m) {
  MCG_KERNEL(m, sample_levels,
             "Tensor raw, int raw_start, Tensor boxes, Tensor[] maps, int[] layout, int points, "
             "Tensor(a!) output");
  MCG_KERNEL(m, sample_levels_backward,
             "Tensor raw, Tensor boxes, Tensor[] maps, int[] layout, int points, Tensor grad, "
             "Tensor(a!)[] grad_maps, Tensor(b!) grad_raw");
  MCG_KERNEL(m, layer_norm,
             "Tensor x, Tensor y, Tensor weight, Tensor bias, float eps, Tensor(a!) output");
  MCG_KERNEL(m, layer_norm_backward,
             "Tensor x, Tensor y, Tensor weight, float eps, Tensor grad, Tensor(a!) grad_sum, "
             "Tensor(b!) products");
  MCG_KERNEL(
      m, score_tokens,
      "Tensor projected, int spread, Tensor bias, float eps, int first_token, Tensor(a!) scores");
  MCG_KERNEL(m, refine,
             "Tensor change, Tensor boxes, bool as_logits, Tensor layer, Tensor(a!) refined, "
             "Tensor(b!) hidden");
}

}  // namespace mcg::decoder
