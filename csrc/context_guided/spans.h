// How the context-guided block's kernels cut up a channels-last map.
//
// An item is a span of consecutive pixels of one image. A kernel that sums over pixels writes one
// row of partial sums for each span, which the caller adds up: no atomics, so results repeat.
#pragma once

#include "common/vec.h"

namespace mcg::context_guided {

struct Span {
  int image, begin, end;
  int64_t origin;  // the image's first pixel, counted over the batch
};

struct Spans {
  int batch, height, width, channels;
  int per_image;

  Work work() const { return {int64_t{batch} * per_image, channels}; }

  MCG_INLINE Span operator[](int64_t item) const {
    const int64_t pixels = int64_t{height} * width, part = item % per_image;
    const int image = int(item / per_image);
    return {image, int(pixels * part / per_image), int(pixels * (part + 1) / per_image),
            image * pixels};
  }

  // Calls visit(span, first channel) for each of this member's vectors.
  template <int N, class Visit>
  MCG_INLINE void for_each_vector(int64_t item, Team team, Visit visit) const {
    const Span span = (*this)[item];
    for (int c = team.member * N; c < channels; c += team.size * N) visit(span, c);
  }

  // The same, for a kernel that keeps nothing from pixel to pixel. A CPU thread then takes one
  // pixel at a time, and so walks through memory in order.
  template <int N, class Visit>
  MCG_INLINE void for_each_vector_in_order(int64_t item, Team team, Visit visit) const {
#ifdef __CUDACC__
    for_each_vector<N>(item, team, visit);
#else
    const Span span = (*this)[item];
    for (int pixel = span.begin; pixel < span.end; ++pixel) {
      for (int c = 0; c < channels; c += N) visit({span.image, pixel, pixel + 1, span.origin}, c);
    }
#endif
  }

  MCG_INLINE int64_t at(const Span& span, int pixel, int channel) const {
    return (span.origin + pixel) * channels + channel;
  }

  // Row `row` of a real (rows, channels) table.
  template <class T, int N>
  MCG_INLINE Vec<T, N> read(Buffer table, int64_t row, int channel) const {
    return load<N>(table.as<Real<T>>() + row * channels + channel);
  }

  // Writes an item's rows of a real (items, kRows, channels) table.
  template <class T, class V, int kRows>
  MCG_INLINE void write(Buffer table, int64_t item, int channel, const V (&rows)[kRows]) const {
    MCG_UNROLL for (int i = 0; i < kRows; ++i) {
      store(table.as<Real<T>>() + (item * kRows + i) * channels + channel, rows[i]);
    }
  }
};

template <class V>
MCG_INLINE V silu(V z) {
  return z * sigmoid(z);
}

}  // namespace mcg::context_guided
