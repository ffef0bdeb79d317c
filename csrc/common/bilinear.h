// Bilinear sampling of a channels-last map, zero outside it, and its gradients.
#pragma once

#include <cmath>

#include "common/vec.h"

namespace mcg {

// The four pixels around a point, worked out once and then used for every channel.
template <class R>
struct Bilinear {
  int64_t offset[4];  // of top left, top right, bottom left, bottom right; negative if outside
  R weight[4];
  R down, right;  // the point's distance from the top left pixel
  R blank;        // what a sample starts from: 0, or NaN for a point at NaN

  MCG_INLINE Bilinear(R y, R x, int height, int width, int64_t pixel_stride) {
    // False for NaN too, so that nothing unbounded is ever converted to an integer.
    const bool near = y >= -1 && y < height && x >= -1 && x < width;
    blank = y != y || x != x ? y + x : 0;
    y = near ? y : -2;
    x = near ? x : -2;
    const R top = std::floor(y), left = std::floor(x);
    down = y - top;
    right = x - left;
    MCG_UNROLL for (int i = 0; i < 4; ++i) {
      const int row = int(top) + i / 2, column = int(left) + i % 2;
      const bool inside = row >= 0 && row < height && column >= 0 && column < width;
      offset[i] = inside ? (int64_t{row} * width + column) * pixel_stride : -1;
      weight[i] = (i / 2 ? down : 1 - down) * (i % 2 ? right : 1 - right);
    }
  }

  template <int N, class T>
  MCG_INLINE Vec<T, N> sample(const T* map) const {
    Vec<T, N> value = Vec<T, N>{} + blank;
    MCG_UNROLL for (int i = 0; i < 4; ++i) {
      if (offset[i] >= 0) value += load<N>(map + offset[i]) * weight[i];
    }
    return value;
  }

  // For `scale * sample(map)` over `channels`: adds the map's gradient to `grad_map`, and stores
  // those of the scale and of the point, the latter times `y_unit` and `x_unit`.
  template <int N, class T>
  MCG_INLINE void backward(const T* map, const T* grad, R* grad_map, int channels, R scale,
                           Team team, R* grad_scale, R* grad_y, R* grad_x, R y_unit = 1,
                           R x_unit = 1) const {
    Vec<T, N> products[4] = {};
    for (int c = team.member * N; c < channels; c += team.size * N) {
      const Vec<T, N> g = load<N>(grad + c);
      MCG_UNROLL for (int i = 0; i < 4; ++i) {
        if (offset[i] < 0) continue;
        products[i] += g * load<N>(map + offset[i] + c);
        scatter_add(grad_map + offset[i] + c, g * (scale * weight[i]));
      }
    }
    const auto* p = products;
    const auto sampled = p[0] * weight[0] + p[1] * weight[1] + p[2] * weight[2] + p[3] * weight[3];
    const auto along_y = (p[2] - p[0]) * (1 - right) + (p[3] - p[1]) * right;
    const auto along_x = (p[1] - p[0]) * (1 - down) + (p[3] - p[2]) * down;
    team.store_sum(grad_scale, blank + sum(sampled));
    team.store_sum(grad_y, sum(along_y) * scale * y_unit);
    team.store_sum(grad_x, sum(along_x) * scale * x_unit);
  }
};

}  // namespace mcg
