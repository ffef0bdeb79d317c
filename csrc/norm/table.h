// The small kernels between the passes over a map: from partial sums to each channel's numbers.
//
// A table has a column for each channel of one norm, or of two side by side.
#pragma once

#include <cmath>

#include "common/block.h"

namespace mcg::norm {

enum TableRow { kScale, kShift, kMean, kInverseStd, kCount, kTableRows };

// The input's gradient is scale * (the normalised map's) + slope * input + offset.
enum TermRow { kGradWeight, kGradBias, kSlope, kOffset, kTermRows };

struct Parameters {
  Buffer weight, bias, running_mean, running_var;  // real
  Buffer batches;                                  // int64
  double eps, momentum;
};

// The table of the batch's statistics, which also updates the running ones. They come from `sums`,
// or else from `ranks`. With neither, it is the table of the running statistics.
struct Tabulate {
  static constexpr Plan kPlan{Shape::kBlock, 4, kBlockThreads, kRealOnly};
  int channels, each;  // of the table, and of one norm
  int spans, rank_count;
  int64_t pixels;
  Buffer sums;   // (spans, 2, channels): of d and d * d, where d is x less the pivot
  Buffer pivot;  // (channels), optional
  Buffer ranks;  // (rank_count, 3, channels): each rank's count, mean and variance
  Buffer own;    // (3, channels), optional: takes this rank's, and nothing else is written
  Parameters norms[2];
  Buffer table;
  int group;  // channels for an item

  Work work() const { return {channels / group, group}; }

  template <class R, int N>
  MCG_INLINE void run(unsigned item, Block block) const {
    MCG_SHARED R totals[2][N];
    for (int first = item * group; first < int(item + 1) * group; first += N) {
      if (sums) sum_rows(block, sums.as<R>() + first, spans, 2 * channels, channels, totals);
      for (int i = block.member; i < N; i += block.size) {
        sums ? from_sums(first + i, totals[0][i], totals[1][i]) : from_elsewhere<R>(first + i);
      }
    }
  }

  template <class R>
  MCG_INLINE void from_sums(int c, R sum, R squares) const {
    const R count = R(pixels), shift = sum / count, mean = shift + (pivot ? pivot.as<R>()[c] : 0);
    const R variance = greater(squares / count - shift * shift, R(0));
    if (!own) return write(c, count, mean, variance);
    R* row = own.as<R>() + c;
    row[0] = count, row[channels] = mean, row[2 * channels] = variance;
  }

  template <class R>
  MCG_INLINE void from_elsewhere(int c) const {
    const Parameters& norm = norms[c / each];
    if (!ranks)
      return write(c, R(0), norm.running_mean.as<R>()[c % each],
                   norm.running_var.as<R>()[c % each]);
    R count = 0, mean = 0, squares = 0;
    for (int rank = 0; rank < rank_count; ++rank) {
      const R* row = ranks.as<R>() + rank * 3 * channels + c;
      const R gap = row[channels] - mean, weight = row[0] / (count + row[0]);
      squares += row[0] * row[2 * channels] + gap * gap * count * weight;
      mean += gap * weight;
      count += row[0];
    }
    write(c, count, mean, squares / count);
  }

  template <class R>
  MCG_INLINE void write(int c, R count, R mean, R variance) const {
    const Parameters& norm = norms[c / each];
    const int i = c % each;
    const R inverse = 1 / std::sqrt(variance + R(norm.eps)),
            scale = norm.weight.as<R>()[i] * inverse;
    const R rows[kTableRows] = {scale, norm.bias.as<R>()[i] - mean * scale, mean, inverse, count};
    MCG_UNROLL for (int row = 0; row < kTableRows; ++row) table.as<R>()[row * channels + c] =
        rows[row];
    if (count == 0) return;
    R &running_mean = norm.running_mean.as<R>()[i], &running_var = norm.running_var.as<R>()[i];
    running_mean += R(norm.momentum) * (mean - running_mean);
    running_var += R(norm.momentum) * (variance * (count / (count - 1)) - running_var);
    if (i == 0) ++*norm.batches.as<int64_t>();
  }
};

struct GradientTerms {
  static constexpr Plan kPlan{Shape::kBlock, 4, kBlockThreads, kRealOnly};
  int channels, spans;
  Buffer sums;  // (spans, 2, channels): of the normalised map's gradient, and of that * (x - mean)
  Buffer everyone;  // (2, channels), optional: the same over all ranks
  Buffer table;
  Buffer terms;
  int group;

  Work work() const { return {channels / group, group}; }

  template <class R, int N>
  MCG_INLINE void run(unsigned item, Block block) const {
    MCG_SHARED R totals[2][N];
    for (int first = item * group; first < int(item + 1) * group; first += N) {
      sum_rows(block, sums.as<R>() + first, spans, 2 * channels, channels, totals);
      for (int i = block.member; i < N; i += block.size) {
        const int c = first + i;
        const auto row = [&](TableRow which) { return table.as<R>()[which * channels + c]; };
        const auto all = [&](int k) {
          return everyone ? everyone.as<R>()[k * channels + c] : totals[k][i];
        };
        // Running statistics have a count of zero, and no gradient passes through them.
        const R factor = row(kCount) > 0 ? -row(kScale) / row(kCount) : 0;
        const R slope = factor * all(1) * row(kInverseStd) * row(kInverseStd);
        R* out = terms.as<R>() + c;
        out[kGradWeight * channels] = totals[1][i] * row(kInverseStd);
        out[kGradBias * channels] = totals[0][i];
        out[kSlope * channels] = slope;
        out[kOffset * channels] = factor * all(0) - slope * row(kMean);
      }
    }
  }
};

// Adds up the rows of a matrix, or of each of several equal runs of its rows.
struct ColumnSums {
  static constexpr Plan kPlan{Shape::kBlock};
  int rows, channels, runs;
  Buffer matrix;  // (rows, channels)
  Buffer sums;    // (runs, channels), real
  int group;
  bool narrow;  // the sums have the matrix's type instead

  Work work() const { return {int64_t{runs} * (channels / group), group}; }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Block block) const {
    MCG_SHARED Real<T> totals[1][N];
    const int run = item / (channels / group), start = item % (channels / group) * group;
    const int length = parts_of(rows, runs), begin = lesser(run * length, rows);
    for (int c = start; c < start + group; c += N) {
      const T* first = matrix.as<T>() + int64_t{begin} * channels + c;
      sum_rows(block, first, lesser(length, rows - begin), channels, 0, totals);
      for (int i = block.member; i < N; i += block.size) {
        const int64_t at = int64_t{run} * channels + c + i;
        narrow ? store_one(sums.as<T>() + at, totals[0][i])
               : store_one(sums.as<Real<T>>() + at, totals[0][i]);
      }
    }
  }
};

// An image's channel gate: sigmoid(excite(relu(squeeze(mean of the map)))).
struct Gate {
  static constexpr Plan kPlan{Shape::kBlock, 1, kBlockThreads, kRealOnly};
  int batch, spans, channels, narrow, pixels;
  Buffer sums;                    // (batch, spans, channels)
  Buffer squeeze, squeeze_bias;   // (narrow, channels) and (narrow)
  Buffer excite, excite_bias;     // (channels, narrow) and (channels)
  Buffer pooled, hidden, factor;  // (batch, channels), (batch, narrow) and (batch, channels)

  Work work() const { return {batch, 1}; }

  template <class R, int>
  MCG_INLINE void run(unsigned image, Block block) const {
    R *mean = pooled.as<R>() + int64_t{image} * channels,
      *inner = hidden.as<R>() + int64_t{image} * narrow;
    for (int c = block.member; c < channels; c += block.size) {
      const R* column = sums.as<R>() + int64_t{image} * spans * channels + c;
      mean[c] = strided_sum<R>(0, spans, 1, [&](int s) { return column[int64_t{s} * channels]; }) /
                pixels;
    }
    block.sync();
    const Team warp{block.member % 32, lesser(block.size, 32)};
    for (int h = block.member / warp.size; h < narrow; h += block.size / warp.size) {
      const R* row = squeeze.as<R>() + h * channels;
      const R total = warp.sum(strided_sum<R>(warp.member, channels, warp.size,
                                              [&](int c) { return row[c] * mean[c]; }));
      if (warp.member == 0) inner[h] = greater(total + squeeze_bias.as<R>()[h], R(0));
    }
    block.sync();
    for (int c = block.member; c < channels; c += block.size) {
      const R* row = excite.as<R>() + c * narrow;
      const R z = strided_sum<R>(0, narrow, 1, [&](int h) { return row[h] * inner[h]; }) +
                  excite_bias.as<R>()[c];
      factor.as<R>()[int64_t{image} * channels + c] = 1 / (1 + std::exp(-z));
    }
  }

  // Sixteen terms at a time, so that their loads are under way together.
  template <class R, class Term>
  static MCG_INLINE R strided_sum(int begin, int end, int step, Term term) {
    R total = 0;
    for (; begin < end; begin += 16 * step) {
      R terms[16];
      MCG_UNROLL for (int i = 0; i < 16; ++i) terms[i] =
          begin + i * step < end ? term(begin + i * step) : 0;
      MCG_UNROLL for (int i = 0; i < 16; ++i) total += terms[i];
    }
    return total;
  }
};

}  // namespace mcg::norm
