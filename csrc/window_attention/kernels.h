// One head of cascaded group attention. A block takes one 7x7 window, or a row of its cells.
#pragma once

#include <cmath>

#include "common/block.h"

namespace mcg::window_attention {

constexpr int kSide = 7, kCells = kSide * kSide;
constexpr int kMostKey = 32, kMixSide = 5;

struct Windows {
  int windows, key, value;  // the last two are widths
  Buffer projected;         // (windows, kCells, 2 * key + value): a raw query, the key, the value
  Buffer query;             // (windows, kCells, key): the query, once mixed
  Buffer bias;              // (kCells), real: by the distance in rows and in columns

  MCG_ANYWHERE int width() const { return 2 * key + value; }

  template <class T>
  MCG_INLINE const T* cell(unsigned window, int i) const {
    return projected.as<T>() + (int64_t{window} * kCells + i) * width();
  }

  static MCG_INLINE int distance(int i, int j) {
    const int down = i / kSide - j / kSide, right = i % kSide - j % kSide;
    return greater(down, -down) * kSide + greater(right, -right);
  }

  template <int N, class A, class B>
  static MCG_INLINE auto dot(const A* a, const B* b, int channels) {
    Vec<A, N> total = {};
    for (int c = 0; c < channels; c += N) total += load<N>(a + c) * load<N>(b + c);
    return sum(total);
  }

  // Calls visit(row, warp) with a warp for each row.
  template <class Visit>
  static MCG_INLINE void each_row(Block block, int rows, Visit visit) {
    const Team warp{block.member % 32, lesser(block.size, 32)};
    for (int i = block.member / warp.size; i < rows; i += block.size / warp.size) visit(i, warp);
  }

  // Fills the shared (rows, kCells) `weights`, from the queries of the cells from `first` on.
  template <class T, int N, class Q, class R>
  MCG_INLINE void softmax(unsigned window, Block block, const Q* queries, int first, int rows,
                          R* weights) const {
    const R scale = 1 / std::sqrt(R(key));
    each_row(block, rows, [&](int i, Team warp) {
      R *row = weights + i * kCells, most = -INFINITY, total = 0;
      for (int j = warp.member; j < kCells; j += warp.size) {
        row[j] = dot<N>(queries + i * key, cell<T>(window, j) + key, key) * scale +
                 bias.as<R>()[distance(first + i, j)];
        most = greater(most, row[j]);
      }
      most = warp.reduce(most, [](R a, R b) { return greater(a, b); });
      for (int j = warp.member; j < kCells; j += warp.size)
        total += row[j] = std::exp(row[j] - most);
      total = warp.sum(total);
      for (int j = warp.member; j < kCells; j += warp.size) row[j] /= total;
    });
    block.sync();
  }

  // Calls use(i, c, sum over j of matrix[i, j] * source[j, c]). The matrix may be transposed.
  template <int N, bool kTransposed, class R, class T, class Use>
  static MCG_INLINE void multiply(Block block, const R* matrix, int rows, const T* source,
                                  int stride, int channels, Use use) {
    for (int index = block.member * N; index < rows * channels; index += block.size * N) {
      const int i = index / channels, c = index % channels;
      Vec<T, N> total = {};
      MCG_UNROLL for (int j = 0; j < kCells; ++j) {
        total += load<N>(source + j * stride + c) *
                 matrix[kTransposed ? j * kCells + i : i * kCells + j];
      }
      use(i, c, total);
    }
  }
};

struct Attend {
  static constexpr Plan kPlan{Shape::kBlock, 4};
  Windows in;
  Buffer output;  // (windows, kCells, heads * value)
  int heads, head;
  // At inference the query is mixed here, and the output goes on to where it is needed.
  Buffer mix;     // (kMixSide * kMixSide + 1, key), real: a depthwise convolution and its bias
  Buffer inputs;  // like the output: the next head's part has the output added to it

  Work work() const { return {int64_t{in.windows} * kSide, in.value % in.key ? 1 : in.key}; }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Block block) const {
    using R = Real<T>;
    MCG_SHARED R queries[kSide * kMostKey];
    MCG_SHARED R weights[kSide * kCells];
    const unsigned window = item / kSide;
    const int y = item % kSide;
    for (int index = block.member * N; index < kSide * in.key; index += block.size * N) {
      store(queries + index,
            mix ? mixed<T, N>(window, y, index / in.key, index % in.key)
                : load<N>(in.query.as<T>() + int64_t{item} * kSide * in.key + index));
    }
    block.sync();
    in.softmax<T, N>(window, block, queries, y * kSide, kSide, weights);
    Windows::multiply<N, false>(
        block, weights, kSide, in.cell<T>(window, 0) + 2 * in.key, in.width(), in.value,
        [&](int i, int c, auto total) {
          const int64_t at = ((int64_t{item} * kSide + i) * heads + head) * in.value + c;
          store(output.as<T>() + at, activate(total, mix ? Activation::kRelu : Activation::kNone));
          if (head + 1 == heads) return;
          T* next = inputs.as<T>() + at + in.value;
          store(next, load<N>(next) + total);
        });
  }

  template <class T, int N>
  MCG_INLINE Vec<T, N> mixed(unsigned window, int y, int x, int c) const {
    const Real<T>* taps = mix.as<Real<T>>() + c;
    auto total = load<N>(taps + kMixSide * kMixSide * in.key);
    MCG_UNROLL for (int tap = 0; tap < kMixSide * kMixSide; ++tap) {
      const unsigned row = y + tap / kMixSide - kMixSide / 2,
                     column = x + tap % kMixSide - kMixSide / 2;
      const bool inside = row < kSide && column < kSide;
      const auto value = load<N>(in.cell<T>(window, inside ? row * kSide + column : 0) + c);
      total += (inside ? value : Vec<T, N>{}) * load<N>(taps + tap * in.key);
    }
    return total;
  }
};

struct AttendBackward {
  static constexpr Plan kPlan{Shape::kBlock, 4};
  Windows in;
  Buffer grad;  // (windows, kCells, value)
  Buffer grad_projected, grad_query;
  Buffer grad_bias;  // (windows, kCells), real

  Work work() const { return {in.windows, in.value % in.key ? 1 : in.key}; }

  template <class T, int N>
  MCG_INLINE void run(unsigned window, Block block) const {
    using R = Real<T>;
    MCG_SHARED R weights[kCells * kCells];
    MCG_SHARED R grad_logits[kCells * kCells];
    const int64_t first = int64_t{window} * kCells;
    const int key = in.key, width = in.width();
    const T *query = in.query.as<T>() + first * key, *g = grad.as<T>() + first * in.value;
    in.softmax<T, N>(window, block, query, 0, kCells, weights);
    Windows::each_row(block, kCells, [&](int i, Team warp) {
      R *row = grad_logits + i * kCells, mean = 0;
      for (int j = warp.member; j < kCells; j += warp.size) {
        row[j] = Windows::dot<N>(g + i * in.value, in.cell<T>(window, j) + 2 * key, in.value);
        mean += row[j] * weights[i * kCells + j];
      }
      mean = warp.sum(mean);
      for (int j = warp.member; j < kCells; j += warp.size)
        row[j] = (row[j] - mean) * weights[i * kCells + j];
    });
    block.sync();
    const R scale = 1 / std::sqrt(R(key));
    T* out = grad_projected.as<T>() + first * width;
    Windows::multiply<N, false>(block, grad_logits, kCells, in.cell<T>(window, 0) + key, width, key,
                                [&](int i, int c, auto total) {
                                  store(grad_query.as<T>() + (first + i) * key + c, total * scale);
                                  store(out + i * width + c, Vec<T, N>{});
                                });
    Windows::multiply<N, true>(
        block, grad_logits, kCells, query, key, key,
        [&](int i, int c, auto total) { store(out + i * width + key + c, total * scale); });
    Windows::multiply<N, true>(
        block, weights, kCells, g, in.value, in.value,
        [&](int i, int c, auto total) { store(out + i * width + 2 * key + c, total); });
    Windows::each_row(block, kCells, [&](int distance, Team warp) {
      const int down = distance / kSide, right = distance % kSide;
      R total = 0;
      for (int i = warp.member; i < kCells; i += warp.size) {
        MCG_UNROLL for (int way = 0; way < 4; ++way) {
          const unsigned y = i / kSide + (way / 2 ? -down : down),
                         x = i % kSide + (way % 2 ? -right : right);
          const bool repeats = (way / 2 && down == 0) || (way % 2 && right == 0);
          if (y < kSide && x < kSide && !repeats) total += grad_logits[i * kCells + y * kSide + x];
        }
      }
      total = warp.sum(total);
      if (warp.member == 0) grad_bias.as<R>()[first + distance] = total;
    });
  }
};

}  // namespace mcg::window_attention
