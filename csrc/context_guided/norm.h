// Batch norm, SiLU and the channel gate: y = gate * silu(scale * x + shift).
#pragma once

#include "context_guided/spans.h"

namespace mcg::context_guided {

struct Normed {
  Spans spans;
  Buffer input;   // (batch, height, width, channels)
  Buffer affine;  // (2, channels), real: scale, shift

  // Calls visit(address in the map, x, scale * x + shift) for each pixel of a span.
  template <class T, int N, class Visit>
  MCG_INLINE void for_each_pixel(const Span& span, int c, Visit visit) const {
    const auto scale = spans.read<T, N>(affine, 0, c), shift = spans.read<T, N>(affine, 1, c);
    for (int pixel = span.begin; pixel < span.end; ++pixel) {
      const int64_t at = spans.at(span, pixel, c);
      const auto x = load<N>(input.as<T>() + at);
      visit(at, x, x * scale + shift);
    }
  }

  // An image's row of an optional (batch, channels) table.
  template <class T, int N>
  MCG_INLINE Vec<T, N> read_or(Buffer table, const Span& span, int c, Real<T> absent) const {
    return table ? spans.read<T, N>(table, span.image, c) : Vec<T, N>{} + absent;
  }
};

template <class V>
MCG_INLINE V silu_slope(V z, V sigma) {
  return sigma + z * (sigma - sigma * sigma);
}

// Sums of d and d * d, where d is x less the map's first pixel: a large mean costs no precision.
struct Moments {
  static constexpr Shape kShape = Shape::kStream;
  Spans spans;
  Buffer input;
  Buffer sums;  // (items, 2, channels)

  Work work() const { return spans.work(); }

  template <class T, int N>
  MCG_INLINE void run(int64_t item, Team team) const {
    spans.for_each_vector<N>(item, team, [&](const Span& span, int c) {
      const auto pivot = load<N>(input.as<T>() + c);
      Vec<T, N> total[2] = {};
      for (int pixel = span.begin; pixel < span.end; ++pixel) {
        const auto d = load<N>(input.as<T>() + spans.at(span, pixel, c)) - pivot;
        total[0] += d;
        total[1] += d * d;
      }
      spans.write<T>(sums, item, c, total);
    });
  }
};

// Sums of the activation, for the gate's global mean.
struct Pool {
  static constexpr Shape kShape = Shape::kStream;
  Normed in;
  Buffer sums;  // (items, 1, channels)

  Work work() const { return in.spans.work(); }

  template <class T, int N>
  MCG_INLINE void run(int64_t item, Team team) const {
    using V = Vec<T, N>;
    in.spans.for_each_vector<N>(item, team, [&](const Span& span, int c) {
      V total[1] = {};
      in.for_each_pixel<T, N>(span, c, [&](int64_t, V, V z) { total[0] += silu(z); });
      in.spans.write<T>(sums, item, c, total);
    });
  }
};

struct Activate {
  static constexpr Shape kShape = Shape::kStream;
  Normed in;
  Buffer gate;    // (batch, channels), real, optional
  Buffer output;  // may be the input

  Work work() const { return in.spans.work(); }

  template <class T, int N>
  MCG_INLINE void run(int64_t item, Team team) const {
    using V = Vec<T, N>;
    in.spans.for_each_vector_in_order<N>(item, team, [&](const Span& span, int c) {
      const V factor = in.read_or<T, N>(gate, span, c, 1);
      in.for_each_pixel<T, N>(
          span, c, [&](int64_t at, V, V z) { store(output.as<T>() + at, silu(z) * factor); });
    });
  }
};

// Everything that the backward pass needs summed over pixels, in one read. With s the activation,
// s' its slope and d = x - mean, the rows are g s', g s' d and, if gated, s', s' d and g s.
template <bool kGated>
struct GradientSums {
  static constexpr Shape kShape = kGated ? Shape::kStencil : Shape::kStream;
  static constexpr int kRows = kGated ? 5 : 2;
  Normed in;
  Buffer mean;  // (channels), real
  Buffer grad;
  Buffer sums;  // (items, kRows, channels)

  Work work() const { return in.spans.work(); }

  template <class T, int N>
  MCG_INLINE void run(int64_t item, Team team) const {
    using V = Vec<T, N>;
    in.spans.template for_each_vector<N>(item, team, [&](const Span& span, int c) {
      const V centre = in.spans.template read<T, N>(mean, 0, c);
      V total[kRows] = {};
      in.template for_each_pixel<T, N>(span, c, [&](int64_t at, V x, V z) {
        const V g = load<N>(grad.template as<T>() + at), sigma = sigmoid(z);
        const V slope = silu_slope(z, sigma), moment = slope * (x - centre);
        total[0] += g * slope;
        total[1] += g * moment;
        if constexpr (kGated) {
          total[2] += slope;
          total[3] += moment;
          total[4] += g * z * sigma;
        }
      });
      in.spans.template write<T>(sums, item, c, total);
    });
  }
};

// grad_input = scale * s' * (g * gate + grad_pooled) + a * (x - mean) + b, where a and b carry the
// gradient through the batch statistics.
struct InputGradient {
  static constexpr Shape kShape = Shape::kStream;
  Normed in;
  Buffer terms;        // (3, channels), real: mean, a, b
  Buffer gate;         // (batch, channels), real, optional
  Buffer grad_pooled;  // likewise, per pixel
  Buffer grad;
  Buffer grad_input;

  Work work() const { return in.spans.work(); }

  template <class T, int N>
  MCG_INLINE void run(int64_t item, Team team) const {
    using V = Vec<T, N>;
    in.spans.for_each_vector_in_order<N>(item, team, [&](const Span& span, int c) {
      const V scale = in.spans.read<T, N>(in.affine, 0, c), mean = in.spans.read<T, N>(terms, 0, c);
      const V a = in.spans.read<T, N>(terms, 1, c), b = in.spans.read<T, N>(terms, 2, c);
      const V direct = in.read_or<T, N>(gate, span, c, 1) * scale;
      const V pooled = in.read_or<T, N>(grad_pooled, span, c, 0) * scale;
      in.for_each_pixel<T, N>(span, c, [&](int64_t at, V x, V z) {
        const V g = load<N>(grad.as<T>() + at) * direct + pooled;
        store(grad_input.as<T>() + at, g * silu_slope(z, sigmoid(z)) + a * (x - mean) + b);
      });
    });
  }
};

}  // namespace mcg::context_guided
