// How the norm's kernels cut up a channels-last map.
//
// An item is a span of consecutive pixels of one image. A kernel that sums over pixels writes one
// row of partial sums for each span, which a second kernel adds up: no atomics, so results repeat.
#pragma once

#include "common/block.h"

namespace mcg::norm {

// The pixels that one thread takes, counted within their image.
struct Pixels {
  int image, begin, end, step;
  int64_t origin;  // the image's first pixel, counted over the batch

  // Calls use(pixel, read(pixel)) for each, with kAhead reads under way at once on a GPU.
  template <int kAhead, class Read, class Use>
  MCG_INLINE void each(Read read, Use use) const {
    constexpr int kCount = kGpu ? kAhead : 1;
    for (int first = begin; first < end; first += kCount * step) {
      decltype(read(0)) raw[kCount];
      MCG_UNROLL for (int i = 0; i < kCount; ++i) raw[i] = read(lesser(first + i * step, end - 1));
      MCG_UNROLL for (int i = 0; i < kCount; ++i) {
        if (first + i * step < end) use(first + i * step, raw[i]);
      }
    }
  }
};

struct Spans {
  int batch, height, width, channels;
  int per_image;

  Work work(int parts = 1) const { return {int64_t{batch} * per_image, channels / parts}; }

  // Calls visit(pixels, first channel, totals) until the span is covered, and writes the totals to
  // the item's rows of `sums`: (items, kSums, channels), real.
  template <class T, int N, int kSums, class Visit>
  MCG_INLINE void sweep(unsigned item, Block block, Buffer sums, Visit visit) const {
    const int pixels = height * width, length = parts_of(pixels, per_image);
    const int image = item / per_image, begin = item % per_image * length;
    const int end = lesser(begin + length, pixels);
    const int64_t origin = int64_t{image} * pixels;
    Real<T>* rows = sums.as<Real<T>>() + int64_t{item} * kSums * channels;
    if constexpr (kGpu) {
      const int columns = lesser(channels / N, block.size), step = block.size / columns;
      const int row = block.member / columns, column = block.member % columns;
      for (int first = 0; first < channels; first += columns * N) {
        Vec<T, N> totals[kSums + 1] = {};
        const int c = first + column * N, count = lesser(columns * N, channels - first);
        if (row < step && c < channels)
          visit(Pixels{image, begin + row, end, step, origin}, c, totals);
        MCG_UNROLL for (int k = 0; k < kSums; ++k) {
          block.sum_columns(totals[k], columns, count, rows + k * channels + first);
        }
      }
    } else {
      // A few pixels at a time, so that one thread walks through memory nearly in order.
      const int run = greater(8, 1024 / channels);
      for (int i = 0; i < kSums * channels; ++i) rows[i] = 0;
      for (int first = begin; first < end; first += run) {
        for (int c = 0; c < channels; c += N) {
          Vec<T, N> totals[kSums + 1] = {};
          visit(Pixels{image, first, lesser(first + run, end), 1, origin}, c, totals);
          MCG_UNROLL for (int k = 0; k < kSums; ++k)
              scatter_add(rows + k * channels + c, totals[k]);
        }
      }
    }
  }

  // N channels of a pixel of a map with these sides.
  template <class T, int N>
  MCG_INLINE Raw<T, N> fetch_at(Buffer map, const Pixels& pixels, int pixel, int c) const {
    return fetch<N>(map.as<T>() + at(pixels, pixel, c));
  }

  MCG_INLINE int64_t at(const Pixels& pixels, int pixel, int c) const {
    return (pixels.origin + pixel) * channels + c;
  }
};

// A map whose channels may be dealt out to two tensors, the first half and the second.
struct Halves {
  Buffer first, second;

  template <class T>
  struct Column {
    T* start;
    int stride;

    MCG_INLINE T* operator[](int pixel) const { return start + int64_t{pixel} * stride; }
  };

  int parts() const { return second.address ? 2 : 1; }

  template <class T>
  MCG_INLINE Column<T> column(const Spans& spans, const Pixels& pixels, int c) const {
    const int stride = second ? spans.channels / 2 : spans.channels;
    T* start = c < stride ? first.as<T>() + c : second.as<T>() + (c - stride);
    return {start + pixels.origin * stride, stride};
  }
};

}  // namespace mcg::norm
