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

  MCG_ANYWHERE int taps() const { return y.kernel * x.kernel; }
  MCG_ANYWHERE int64_t points_per_group() const { return int64_t{y.output} * x.output * taps(); }

  template <class R>
  struct Point {
    int64_t index;   // in mask
    int64_t map;     // where its channels start in input
    int64_t column;  // and in columns
    Bilinear<R> bilinear;
  };

  // Each group's channels are cut into `slices`. `strip` counts (image, group, slice).
  template <class R>
  MCG_INLINE Point<R> point(int64_t item, int slices) const {
    const int64_t strip = item / points_per_group(), within = item % points_per_group();
    const int parts = groups * slices;
    const int image = int(strip / parts), part = int(strip % parts);
    const int pixel = int(within / taps()), tap = int(within % taps());
    const int64_t position = int64_t{image} * y.output * x.output + pixel;
    const int64_t index = (position * groups + part / slices) * taps() + tap;
    const int channel = part * (channels / parts);
    const R* shift = offset.as<R>() + 2 * index;
    return {index, int64_t{image} * y.input * x.input * channels + channel,
            (position * taps() + tap) * channels + channel,
            Bilinear<R>(y.tap_position(pixel / x.output, tap / x.kernel) + shift[0],
                        x.tap_position(pixel % x.output, tap % x.kernel) + shift[1], y.input,
                        x.input, channels)};
  }
};

struct Gather {
  static constexpr Shape kShape = Shape::kTeamStream;
  Sampling in;
  Buffer columns;  // (batch, y.output, x.output, taps, channels)

  Work work() const { return {in.points_per_group() * in.batch * in.groups, width()}; }
  MCG_ANYWHERE int width() const { return in.channels / in.groups; }

  template <class T, int N>
  MCG_INLINE void run(int64_t item, Team team) const {
    using R = Real<T>;
    const auto point = in.point<R>(item, 1);
    const R scale = in.mask.as<R>()[point.index];
    for (int c = team.member * N, end = width(); c < end; c += team.size * N) {
      const auto value = point.bilinear.template sample<N>(in.input.as<T>() + point.map + c);
      store(columns.as<T>() + point.column + c, value * scale);
    }
  }
};

struct Scatter {
  static constexpr Shape kShape = Shape::kWarp;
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
  MCG_INLINE void run(int64_t item, Team team) const {
    using R = Real<T>;
    const auto point = in.point<R>(item, slices);
    const int64_t slice = item / in.points_per_group() % slices;
    const int64_t share = slice * in.points_per_group() * in.batch * in.groups + point.index;
    R* grad_shift = grad_offset.as<R>() + 2 * share;
    point.bilinear.template backward<N>(
        in.input.as<T>() + point.map, grad_columns.as<T>() + point.column,
        grad_input.as<R>() + point.map, width(), in.mask.as<R>()[point.index], team,
        grad_mask.as<R>() + share, grad_shift, grad_shift + 1);
  }
};

}  // namespace mcg::deform_conv
