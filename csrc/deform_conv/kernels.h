// DCNv2 as columns: each filter tap's modulated sample, laid out for one matrix product.
#pragma once

#include "common/bilinear.h"

namespace mcg::deform_conv {

struct Axis {
  int input, output, kernel, stride, padding, dilation;

  MCG_INLINE int tap_position(int position, int tap) const {
    return position * stride - padding + tap * dilation;
  }
};

struct Sampling {
  int batch, channels, groups;  // offset groups
  Axis y, x;
  Buffer input;   // (batch, y.input, x.input, channels)
  Buffer offset;  // (batch, y.output, x.output, groups, taps, 2), real: dy, dx
  Buffer mask;    // (batch, y.output, x.output, groups, taps), real
  // Or, for one group, a convolution's output that still lacks its bias and the mask's sigmoid.
  Buffer packed;       // (batch, y.output, x.output, packed_width): offsets, then mask logits
  Buffer packed_bias;  // (packed_width), real
  int packed_width;

  MCG_ANYWHERE int taps() const { return y.kernel * x.kernel; }
  MCG_ANYWHERE int64_t points_per_group() const { return int64_t{y.output} * x.output * taps(); }

  template <class R>
  struct Point {
    int64_t index;   // in mask
    int64_t map;     // where its channels start in input
    int64_t column;  // and in columns
    int slice;
    R scale;
    Bilinear<R> bilinear;
  };

  // Each group's channels are cut into `slices`. `strip` counts (image, group, slice).
  template <class T, class R = Real<T>>
  MCG_INLINE Point<R> point(unsigned item, unsigned slices) const {
    const unsigned points = unsigned(points_per_group()), parts = groups * slices;
    const unsigned strip = item / points, pixel = item % points / taps(), tap = item % taps();
    const unsigned image = strip / parts, part = strip % parts, channel = part * (channels / parts);
    const int64_t position = int64_t{image} * y.output * x.output + pixel;
    const int64_t index = (position * groups + part / slices) * taps() + tap;
    const auto number = [&](int at, const Buffer& plain, int64_t plain_at) {
      if (!packed) return plain.as<R>()[plain_at];
      return load_one(packed.as<T>() + position * packed_width + at) + packed_bias.as<R>()[at];
    };
    const R dy = number(2 * tap, offset, 2 * index),
            dx = number(2 * tap + 1, offset, 2 * index + 1);
    const R scale = number(2 * taps() + tap, mask, index);
    return {index,
            int64_t{image} * y.input * x.input * channels + channel,
            (position * taps() + tap) * channels + channel,
            int(part % slices),
            packed ? 1 / (1 + std::exp(-scale)) : scale,
            Bilinear<R>(y.tap_position(pixel / x.output, tap / x.kernel) + dy,
                        x.tap_position(pixel % x.output, tap % x.kernel) + dx, y.input, x.input)};
  }
};

struct Gather {
  static constexpr Plan kPlan{Shape::kStream, 8, 16};  // so that a point is worked out less often
  Sampling in;
  Buffer columns;  // (batch, y.output, x.output, taps, channels)

  Work work() const { return {in.points_per_group() * in.batch * in.groups, width()}; }
  MCG_ANYWHERE int width() const { return in.channels / in.groups; }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Team team) const {
    const auto point = in.point<T>(item, 1);
    for (int c = team.member * N, end = width(); c < end; c += team.size * N) {
      Vec<T, N> value = {};
      point.bilinear.template sample<N>(in.input.as<T>() + point.map + c, in.channels, point.scale,
                                        value);
      store(columns.as<T>() + point.column + c, value);
    }
  }
};

struct Scatter {
  static constexpr Plan kPlan{Shape::kWarp, 4, 32, kAtomic};
  Sampling in;
  int slices;  // lets several CPU threads share one image
  Buffer grad_columns;
  Buffer grad_input;   // real, zeroed
  Buffer grad_offset;  // (slices, ...), real: each slice's share
  Buffer grad_mask;    // likewise

  Work work() const {
    return {in.points_per_group() * in.batch * in.groups * slices, width(), in.points_per_group()};
  }
  MCG_ANYWHERE int width() const { return in.channels / (in.groups * slices); }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Team team) const {
    using R = Real<T>;
    const auto point = in.point<T>(item, slices);
    const auto found = point.bilinear.template backward<N>(
        in.input.as<T>() + point.map, in.channels, grad_columns.as<T>() + point.column,
        grad_input.as<R>() + point.map, width(), point.scale, team);
    if (team.member != 0) return;
    const int64_t at = point.slice * in.points_per_group() * in.batch * in.groups + point.index;
    grad_mask.as<R>()[at] = found.scale;
    grad_offset.as<R>()[2 * at] = found.y;
    grad_offset.as<R>()[2 * at + 1] = found.x;
  }
};

}  // namespace mcg::deform_conv
