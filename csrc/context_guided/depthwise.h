// The local and the dilated depthwise 3x3 convolution, from one read of their input.
// The joint map holds the local one's channels, then the dilated one's.
#pragma once

#include "context_guided/spans.h"

namespace mcg::context_guided {

constexpr int kTaps = 18;  // nine local, nine dilated

struct Stencil {
  Spans spans;  // of the input, which has half the joint map's channels
  int dilation;

  // Calls visit(pixel over the batch, taps) for each pixel of a span. In turn, taps(sign, use)
  // calls use(tap, pixels to its neighbour) for the taps inside the map, mirrored if sign is -1.
  template <class Visit>
  MCG_INLINE void for_each_pixel(const Span& span, Visit visit) const {
    const int height = spans.height, width = spans.width;
    int y = span.begin / width, x = span.begin % width;
    for (int64_t pixel = span.origin + span.begin; pixel < span.origin + span.end; ++pixel) {
      visit(pixel, [&](int sign, auto use) {
        MCG_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
          const int reach = sign * (tap < 9 ? 1 : dilation);
          const int dy = (tap % 9 / 3 - 1) * reach, dx = (tap % 3 - 1) * reach;
          if (unsigned(y + dy) < unsigned(height) && unsigned(x + dx) < unsigned(width)) {
            use(tap, dy * width + dx);
          }
        }
      });
      if (++x == width) x = 0, ++y;
    }
  }

  MCG_INLINE int64_t joint_at(int64_t pixel, int branch, int c) const {
    return (2 * pixel + branch) * spans.channels + c;
  }
};

struct Depthwise {
  static constexpr Shape kShape = Shape::kStencil;
  Stencil stencil;
  Buffer input;
  Buffer filters;  // (kTaps + 2, channels), real: the taps, then each branch's bias
  bool activate;   // for inference, where batch norm is folded into the filters
  Buffer joint;

  Work work() const { return stencil.spans.work(); }

  template <class T, int N>
  MCG_INLINE void run(int64_t item, Team team) const {
    using V = Vec<T, N>;
    const Spans& spans = stencil.spans;
    spans.for_each_vector<N>(item, team, [&](const Span& span, int c) {
      V filter[kTaps + 2];
      MCG_UNROLL for (int i = 0; i < kTaps + 2; ++i) filter[i] = spans.read<T, N>(filters, i, c);
      stencil.for_each_pixel(span, [&](int64_t pixel, auto taps) {
        V total[2] = {filter[kTaps], filter[kTaps + 1]};
        const T* centre = input.as<T>() + pixel * spans.channels + c;
        taps(1, [&](int tap, int step) {
          total[tap / 9] += load<N>(centre + step * spans.channels) * filter[tap];
        });
        MCG_UNROLL for (int i = 0; i < 2; ++i) {
          store(joint.as<T>() + stencil.joint_at(pixel, i, c),
                activate ? silu(total[i]) : total[i]);
        }
      });
    });
  }
};

struct DepthwiseInputGradient {
  static constexpr Shape kShape = Shape::kStencil;
  Stencil stencil;
  Buffer filters;
  Buffer grad_joint;
  Buffer grad_input;

  Work work() const { return stencil.spans.work(); }

  template <class T, int N>
  MCG_INLINE void run(int64_t item, Team team) const {
    using V = Vec<T, N>;
    const Spans& spans = stencil.spans;
    spans.for_each_vector<N>(item, team, [&](const Span& span, int c) {
      V filter[kTaps];
      MCG_UNROLL for (int i = 0; i < kTaps; ++i) filter[i] = spans.read<T, N>(filters, i, c);
      stencil.for_each_pixel(span, [&](int64_t pixel, auto taps) {
        V total[2] = {};
        const T* centre = grad_joint.as<T>() + stencil.joint_at(pixel, 0, c);
        taps(-1, [&](int tap, int step) {
          total[tap / 9] += load<N>(centre + (2 * step + tap / 9) * spans.channels) * filter[tap];
        });
        store(grad_input.as<T>() + pixel * spans.channels + c, total[0] + total[1]);
      });
    });
  }
};

struct DepthwiseFilterGradient {
  static constexpr Shape kShape = Shape::kStencil;
  Stencil stencil;
  Buffer input;
  Buffer grad_joint;
  Buffer sums;  // (items, kTaps + 2, channels)

  Work work() const { return stencil.spans.work(); }

  template <class T, int N>
  MCG_INLINE void run(int64_t item, Team team) const {
    using V = Vec<T, N>;
    const Spans& spans = stencil.spans;
    spans.for_each_vector<N>(item, team, [&](const Span& span, int c) {
      V total[kTaps + 2] = {};
      stencil.for_each_pixel(span, [&](int64_t pixel, auto taps) {
        V g[2];
        MCG_UNROLL for (int i = 0; i < 2; ++i) {
          g[i] = load<N>(grad_joint.as<T>() + stencil.joint_at(pixel, i, c));
          total[kTaps + i] += g[i];
        }
        const T* centre = input.as<T>() + pixel * spans.channels + c;
        taps(1, [&](int tap, int step) {
          total[tap] += load<N>(centre + step * spans.channels) * g[tap / 9];
        });
      });
      spans.write<T>(sums, item, c, total);
    });
  }
};

}  // namespace mcg::context_guided
