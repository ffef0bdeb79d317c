// The passes over a map for y = gate * activation(norm(x) + second) + later, and for its gradient.
#pragma once

#include "norm/spans.h"
#include "norm/table.h"

namespace mcg::norm {

enum Second { kAbsent, kResidual, kNormed };

// Sums of d and d * d, where d is x less the map's first pixel: a large mean costs no precision.
template <int kMaps>
struct Moments {
  static constexpr Plan kPlan{Shape::kBlock};
  Spans spans;
  Buffer maps[kMaps];
  Buffer pivot;  // (kMaps * channels), real
  Buffer sums;   // (items, 2, kMaps * channels)

  Work work() const { return spans.work(); }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Block block) const {
    struct Read {
      Raw<T, N> x[kMaps];
    };
    spans.sweep<T, N, 2 * kMaps>(item, block, sums, [&](Pixels pixels, int c, Vec<T, N>* totals) {
      Vec<T, N> first[kMaps];
      MCG_UNROLL for (int m = 0; m < kMaps; ++m) {
        first[m] = load<N>(maps[m].template as<T>() + c);
        if (item == 0 && pixels.begin == 0)
          store(pivot.as<Real<T>>() + m * spans.channels + c, first[m]);
      }
      const auto read = [&](int pixel) {
        Read raw;
        MCG_UNROLL for (int m = 0; m < kMaps; ++m) raw.x[m] =
            spans.fetch_at<T, N>(maps[m], pixels, pixel, c);
        return raw;
      };
      pixels.each<4 / kMaps>(read, [&](int, const Read& raw) {
        MCG_UNROLL for (int m = 0; m < kMaps; ++m) {
          const auto d = widen(raw.x[m]) - first[m];
          totals[m] += d;
          totals[kMaps + m] += d * d;
        }
      });
    });
  }
};

struct Inputs {
  Spans spans;
  Buffer first, second;
  Buffer table;
  Activation activation;
  Buffer gate;  // (batch, channels), real, optional
};

// What a thread knows of its N channels.
template <class T, int N, Second kSecond>
struct Channels {
  using V = Vec<T, N>;
  static constexpr int kNorms = kSecond == kNormed ? 2 : 1;
  struct Read {
    Raw<T, N> x, y, extra;
  };
  const Inputs& in;
  Pixels pixels;
  int c;
  V scale[kNorms], shift;

  MCG_INLINE Channels(const Inputs& in, Pixels pixels, int c)
      : in(in), pixels(pixels), c(c), shift{} {
    MCG_UNROLL for (int n = 0; n < kNorms; ++n) scale[n] = row(in.table, kScale, n),
                                                shift += row(in.table, kShift, n);
  }

  MCG_INLINE V row(Buffer table, int which, int norm = 0) const {
    return load<N>(table.as<Real<T>>() + (which * kNorms + norm) * in.spans.channels + c);
  }

  // The image's row of an optional (batch, channels) table.
  MCG_INLINE V of_image(Buffer table, Real<T> absent) const {
    return table ? load<N>(table.as<Real<T>>() + int64_t{pixels.image} * in.spans.channels + c)
                 : V{} + absent;
  }

  MCG_INLINE Read read(int pixel, bool coarse = false) const {
    Read raw = {in.spans.template fetch_at<T, N>(in.first, pixels, pixel, c)};
    if constexpr (kSecond != kAbsent) {
      const unsigned width = in.spans.width, y = pixel / width, x = pixel % width;
      const int64_t at =
          coarse ? pixels.origin / 4 + y / 2 * (width / 2) + x / 2 : pixels.origin + pixel;
      raw.y = fetch<N>(in.second.template as<T>() + at * in.spans.channels + c);
    }
    return raw;
  }

  // The activation's input.
  MCG_INLINE V sum(const Read& raw) const {
    const V z = widen(raw.x) * scale[0] + shift;
    if constexpr (kSecond == kAbsent) return z;
    return kSecond == kNormed ? widen(raw.y) * scale[kNorms - 1] + z : widen(raw.y) + z;
  }
};

// With a table of ones and biases, this is also a convolution's epilogue at inference.
template <Second kSecond, bool kPool = false>
struct Apply {
  static constexpr Plan kPlan{Shape::kBlock};
  Inputs in;
  bool coarse;    // the residual has half the height and width, and is read as if upsampled
  Buffer later;   // optional
  Halves output;  // may be the first input; optional if kPool
  Buffer sums;    // (items, 1, channels): of the activation, if kPool

  Work work() const { return in.spans.work(output.parts()); }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Block block) const {
    in.spans.template sweep<T, N, kPool>(
        item, block, sums, [&](Pixels pixels, int c, Vec<T, N>* totals) {
          const Channels<T, N, kSecond> channels(in, pixels, c);
          const auto out = output.column<T>(in.spans, pixels, c);
          const auto factor = channels.of_image(in.gate, 1);
          const auto read = [&](int pixel) {
            auto raw = channels.read(pixel, coarse);
            if (later) raw.extra = in.spans.template fetch_at<T, N>(later, pixels, pixel, c);
            return raw;
          };
          pixels.each<kSecond == kAbsent ? 4 : 2>(read, [&](int pixel, const auto& raw) {
            const auto y = activate(channels.sum(raw), in.activation);
            if constexpr (kPool) totals[0] += y;
            if (!kPool || output.first) store(out[pixel], y * factor + widen(raw.extra));
          });
        });
  }
};

// Everything that the backward pass needs summed over pixels, in one read. With s the activation,
// s' its slope and d = x - mean, the rows are g s' and g s' d, each once for each norm. If gated,
// s', s' d and g s follow.
template <Second kSecond, bool kGated = false>
struct GradientSums {
  static constexpr Plan kPlan{Shape::kBlock, kGated ? 4 : 8};
  static constexpr int kNorms = kSecond == kNormed ? 2 : 1, kRows = kGated ? 5 : 2 * kNorms;
  Inputs in;
  Halves grad;
  Buffer sums;  // (items, kRows, channels)

  Work work() const { return in.spans.work(grad.parts()); }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Block block) const {
    using V = Vec<T, N>;
    in.spans.template sweep<T, N, kRows>(item, block, sums, [&](Pixels pixels, int c, V* totals) {
      const Channels<T, N, kSecond> channels(in, pixels, c);
      const auto grads = grad.column<T>(in.spans, pixels, c);
      const V mean[2] = {channels.row(in.table, kMean), channels.row(in.table, kMean, kNorms - 1)};
      const auto read = [&](int pixel) {
        auto raw = channels.read(pixel);
        raw.extra = fetch<N>(grads[pixel]);
        return raw;
      };
      pixels.each<kSecond == kAbsent ? 4 : 2>(read, [&](int, const auto& raw) {
        const V z = channels.sum(raw), g = widen(raw.extra), d = widen(raw.x) - mean[0];
        const V passed = through(kGated ? V{} + 1 : g, z, in.activation),
                h = kGated ? g * passed : passed;
        totals[0] += h;
        totals[kNorms] += h * d;
        if constexpr (kNorms == 2) totals[3] += h * (widen(raw.y) - mean[1]);
        if constexpr (kGated) {
          totals[2] += passed;
          totals[3] += passed * d;
          totals[4] += g * activate(z, in.activation);
        }
      });
      if constexpr (kNorms == 2) totals[1] = totals[0];
    });
  }
};

template <Second kSecond, bool kGated = false>
struct InputGradient {
  static constexpr Plan kPlan{Shape::kBlock};
  Inputs in;
  Buffer terms;
  Buffer grad_pooled;  // (batch, channels), real: for each pixel, if gated
  Halves grad;
  Buffer grad_first, grad_second;

  Work work() const { return in.spans.work(grad.parts()); }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Block block) const {
    using V = Vec<T, N>;
    in.spans.template sweep<T, N, 0>(item, block, {}, [&](Pixels pixels, int c, V*) {
      const Channels<T, N, kSecond> channels(in, pixels, c);
      constexpr int kLast = kSecond == kNormed;
      const auto grads = grad.column<T>(in.spans, pixels, c);
      const V slope[2] = {channels.row(terms, kSlope), channels.row(terms, kSlope, kLast)};
      const V offset[2] = {channels.row(terms, kOffset), channels.row(terms, kOffset, kLast)};
      const V factor = channels.of_image(in.gate, 1), pooled = channels.of_image(grad_pooled, 0);
      const auto read = [&](int pixel) {
        auto raw = channels.read(pixel);
        raw.extra = fetch<N>(grads[pixel]);
        return raw;
      };
      pixels.each<2>(read, [&](int pixel, const auto& raw) {
        const V g = kGated ? widen(raw.extra) * factor + pooled : widen(raw.extra);
        const V h = through(g, channels.sum(raw), in.activation);
        const int64_t at = in.spans.at(pixels, pixel, c);
        store(grad_first.as<T>() + at,
              h * channels.scale[0] + (widen(raw.x) * slope[0] + offset[0]));
        if constexpr (kSecond == kResidual) store(grad_second.as<T>() + at, h);
        if constexpr (kSecond == kNormed) {
          store(grad_second.as<T>() + at,
                h * channels.scale[kLast] + (widen(raw.y) * slope[1] + offset[1]));
        }
      });
    });
  }
};

}  // namespace mcg::norm
