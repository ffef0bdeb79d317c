// Bilinear sampling of a channels-last map, zero outside it, and its gradients.
#pragma once

#include <cmath>

#include "common/vec.h"

namespace mcg {

// The four pixels around a point, worked out once and then used for every channel.
template <class R>
struct Bilinear {
  int pixel[4];   // top left, top right, bottom left, bottom right; negative if outside
  R down, right;  // the point's distance from the top left pixel
  R blank;        // what a sample starts from: 0, or NaN for a point at NaN

  Bilinear() = default;
  MCG_INLINE Bilinear(R y, R x, int height, int width) {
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
      pixel[i] = inside ? row * width + column : -1;
    }
  }

  MCG_INLINE R weight(int i) const {
    return (i / 2 ? down : 1 - down) * (i % 2 ? right : 1 - right);
  }

  // The sample of a map of ones.
  MCG_INLINE R on_map() const {
    R total = blank;
    MCG_UNROLL for (int i = 0; i < 4; ++i) total += pixel[i] < 0 ? 0 : weight(i);
    return total;
  }

  // All four loads start before any is used. Pixels are `stride` elements apart.
  template <int N, class T>
  MCG_INLINE void corners(const T* map, int stride, Raw<T, N> (&raw)[4]) const {
    MCG_UNROLL for (int i = 0; i < 4; ++i) {
      raw[i] = pixel[i] < 0 ? Raw<T, N>{} : fetch<N>(map + int64_t{pixel[i]} * stride);
    }
  }

  // Adds `scale` times the sample to `total`.
  template <int N, class T>
  MCG_INLINE void sample(const T* map, int stride, R scale, Vec<T, N>& total) const {
    Raw<T, N> raw[4];
    corners<N>(map, stride, raw);
    MCG_UNROLL for (int i = 0; i < 4; ++i) total += widen(raw[i]) * (weight(i) * scale + blank);
  }

  struct Gradients {
    R scale, y, x;
  };

  // For `scale` times the sample of `channels`: adds the map's gradient to `grad_map`, and gives
  // every member the other gradients. `grad_on_map` is that of `scale * on_map()`.
  template <int N, class T>
  MCG_INLINE Gradients backward(const T* map, int stride, const T* grad, R* grad_map, int channels,
                                R scale, Team team, R grad_on_map = 0) const {
    Vec<T, N> products[4] = {};
    for (int c = team.member * N; c < channels; c += team.size * N) {
      const Vec<T, N> g = load<N>(grad + c);
      Raw<T, N> raw[4];
      corners<N>(map + c, stride, raw);
      MCG_UNROLL for (int i = 0; i < 4; ++i) {
        const R share = scale * weight(i);
        if (pixel[i] >= 0 && share != 0)
          scatter_add(grad_map + int64_t{pixel[i]} * stride + c, g * share);
      }
      MCG_UNROLL for (int i = 0; i < 4; ++i) products[i] += g * widen(raw[i]);
    }
    R p[4];
    MCG_UNROLL for (int i = 0; i < 4; ++i) {
      p[i] = pixel[i] < 0 ? 0 : sum(products[i]) + (team.member == 0 ? grad_on_map : 0);
    }
    const R sampled = p[0] * weight(0) + p[1] * weight(1) + p[2] * weight(2) + p[3] * weight(3);
    const R along_y = (p[2] - p[0]) * (1 - right) + (p[3] - p[1]) * right;
    const R along_x = (p[1] - p[0]) * (1 - down) + (p[3] - p[2]) * down;
    return {blank + team.sum(sampled), team.sum(along_y) * scale, team.sum(along_x) * scale};
  }
};

}  // namespace mcg
