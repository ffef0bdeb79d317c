// The local and the dilated depthwise 3x3 convolution, from one read of their input.
// The joint map holds the local one's channels, then the dilated one's.
//
// A block copies a square of the map, with its margin and zeros beyond the edge, to shared memory.
// Each thread then runs along a strip of eight pixels, without a branch and using each load thrice.
#pragma once

#include "common/block.h"

namespace mcg::context_guided {

constexpr int kDilation = 2;
constexpr int kTaps = 18, kFilterRows = kTaps + 2;  // nine local, nine dilated, and the two biases
constexpr int kSide = 16, kSlab = 32;               // an item's pixels each way, and its channels
constexpr int kStrip = 8, kStrips = kSide * kSide / kStrip;
constexpr int kPadded = kSide + 2 * kDilation;
constexpr int kPitch = kPadded + 1;  // odd, so that neighbouring rows lie in different banks

struct Map {
  int batch, height, width, channels;
  Buffer input;
  Buffer norm;     // optional: rows of scale and shift, which precede a SiLU on the input
  Buffer filters;  // (kFilterRows, channels), real

  MCG_ANYWHERE int squares() const { return parts_of(height, kSide) * parts_of(width, kSide); }
  Work work() const { return {int64_t{batch} * squares() * parts_of(channels, kSlab), channels}; }
};

// One thread's view of an item, for N channels.
template <class T, int N>
struct Square {
  using V = Vec<T, N>;
  using Stored = std::conditional_t<kGpu, T, Real<T>>;
  // Threads side by side on one pixel: 64 bytes, if vectors are whole.
  static constexpr int kColumns = !kGpu ? 1 : sizeof(T) == 2 ? 8 : 4, kRows = kBlockSize / kColumns;
  static constexpr int kOwnStrips = parts_of(kStrips, kRows);
  static constexpr int kTile = kPadded * kPitch * kColumns * N;
  const Map& map;
  Block block;
  Stored* tile;
  int64_t index, origin;  // of the square, and of its image's first pixel
  int top, left, first, c;

  // Calls visit(square) for each of the item's groups of channels.
  template <class Visit>
  static MCG_INLINE void each(const Map& map, unsigned item, Block block, Visit visit) {
    MCG_SHARED Stored tile[kTile];
    const unsigned slabs = parts_of(map.channels, kSlab), across = parts_of(map.width, kSide);
    const unsigned index = item / slabs, within = index % map.squares(),
                   start = item % slabs * kSlab;
    for (int first = start; first < lesser<int>(start + kSlab, map.channels);
         first += kColumns * N) {
      visit(Square{map, block, tile + block.member % kColumns * N, index,
                   int64_t{index / map.squares()} * map.height * map.width,
                   int(within / across * kSide), int(within % across * kSide), first,
                   first + block.member % kColumns * N});
    }
  }

  MCG_INLINE bool exists(int y, int x) const {
    return c < map.channels && unsigned(top + y) < unsigned(map.height) &&
           unsigned(left + x) < unsigned(map.width);
  }

  // In a map of `branches` times the channels.
  MCG_INLINE int64_t at(int y, int x, int branches = 1, int branch = 0) const {
    return ((origin + (top + y) * map.width + (left + x)) * branches + branch) * map.channels + c;
  }

  MCG_INLINE V row(Buffer table, int which) const {
    return c < map.channels ? load<N>(table.as<Real<T>>() + which * map.channels + c) : V{};
  }

  // What the convolutions see of an input pixel.
  MCG_INLINE auto activation() const {
    const V scale = map.norm ? row(map.norm, 0) : V{}, shift = map.norm ? row(map.norm, 1) : V{};
    return [=, normed = bool(map.norm)](V x) {
      return normed ? activate(x * scale + shift, Activation::kSilu) : x;
    };
  }

  template <int kMargin, class Change>
  MCG_INLINE void fill(const T* source, int branches, int branch, Change change) const {
    constexpr int kWide = kSide + 2 * kMargin, kAhead = kGpu ? 7 : 1;
    block.sync();
    for (int start = block.member / kColumns; start < kWide * kWide; start += kAhead * kRows) {
      Raw<T, N> raw[kAhead] = {};
      MCG_UNROLL for (int i = 0; i < kAhead; ++i) {
        const int cell = start + i * kRows, y = cell / kWide - kMargin, x = cell % kWide - kMargin;
        if (cell < kWide * kWide && exists(y, x))
          raw[i] = fetch<N>(source + at(y, x, branches, branch));
      }
      MCG_UNROLL for (int i = 0; i < kAhead; ++i) {
        const int cell = start + i * kRows, y = cell / kWide - kMargin, x = cell % kWide - kMargin;
        if (cell < kWide * kWide) store(in_tile(y, x), exists(y, x) ? change(widen(raw[i])) : V{});
      }
    }
    block.sync();
  }

  MCG_INLINE Stored* in_tile(int y, int x) const {
    return tile + ((y + kDilation) * kPitch + x + kDilation) * (kColumns * N);
  }

  // Calls visit(which of this thread's, y, x) with the start of each of its strips.
  template <class Visit>
  MCG_INLINE void each_strip(Visit visit) const {
    for (int own = 0; own < kOwnStrips; ++own) {
      const int strip = own * kRows + block.member / kColumns, y = strip % kSide,
                x = strip / kSide * kStrip;
      if (strip < kStrips && exists(y, x)) visit(own, y, x);
    }
  }

  // Calls use(pixel of the strip, tap in the row, value) for one row of a filter.
  template <int kReach, class Use>
  MCG_INLINE void along(int y, int x, Use use) const {
    MCG_UNROLL for (int k = 0; k < kStrip + 2 * kReach; ++k) {
      const V value = load<N>(in_tile(y, x - kReach + k));
      MCG_UNROLL for (int tap = 0; tap < 3; ++tap) {
        if (const int pixel = k - tap * kReach; 0 <= pixel && pixel < kStrip)
          use(pixel, tap, value);
      }
    }
  }

  // Writes the block's total to a row of this square's in `sums`: (squares, rows, channels).
  MCG_INLINE void write_sum(Buffer sums, int rows, int which, V value) const {
    block.sum_columns(value, kColumns, lesser(kColumns * N, map.channels - first),
                      sums.as<Real<T>>() + (index * rows + which) * map.channels + first);
  }
};

struct Depthwise {
  static constexpr Plan kPlan{Shape::kBlock, 4};
  Map map;
  Buffer joint;
  // (squares, 2, 2 * channels): of the joint map and its square, for its norm. Without them the
  // norm is folded into the filters, and SiLU follows here.
  Buffer sums;

  Work work() const { return map.work(); }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Block block) const {
    Square<T, N>::each(map, item, block, [&](const Square<T, N>& square) {
      square.template fill<kDilation>(map.input.as<T>(), 1, 0, square.activation());
      convolve<0, 1>(square);
      convolve<1, kDilation>(square);
    });
  }

  template <int kBranch, int kReach, class T, int N>
  MCG_INLINE void convolve(const Square<T, N>& square) const {
    using V = Vec<T, N>;
    const V bias = square.row(map.filters, kTaps + kBranch);
    V moments[2] = {};
    square.each_strip([&](int, int y, int x) {
      V total[kStrip];
      MCG_UNROLL for (V& one : total) one = bias;
      MCG_UNROLL for (int row = 0; row < 3; ++row) {
        V taps[3];
        MCG_UNROLL for (int i = 0; i < 3; ++i) taps[i] =
            square.row(map.filters, 9 * kBranch + 3 * row + i);
        square.template along<kReach>(y + (row - 1) * kReach, x, [&](int pixel, int tap, V value) {
          total[pixel] += value * taps[tap];
        });
      }
      T* out = joint.as<T>() + square.at(y, x, 2, kBranch);
      MCG_UNROLL for (int i = 0; i < kStrip; ++i) {
        if (square.left + x + i >= map.width) continue;
        store(out + i * 2 * map.channels, sums ? total[i] : activate(total[i], Activation::kSilu));
        if (sums) moments[0] += total[i], moments[1] += total[i] * total[i];
      }
    });
    if (!sums) return;
    MCG_UNROLL for (int k = 0; k < 2; ++k) square.write_sum(sums, 4, 2 * k + kBranch, moments[k]);
  }
};

// Both gradients pair an input pixel with the same neighbours in the joint map's gradient.
struct DepthwiseBackward {
  static constexpr Plan kPlan{Shape::kBlock, 4};
  Map map;
  Buffer grad_joint;
  Buffer grad_input;  // of what the convolutions saw
  Buffer sums;        // (squares, kFilterRows, channels): the filters' gradient

  Work work() const { return map.work(); }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Block block) const {
    using S = Square<T, N>;
    S::each(map, item, block, [&](const S& square) {
      Vec<T, N> seen[S::kOwnStrips][kStrip], grad[S::kOwnStrips][kStrip] = {};
      const auto activation = square.activation();
      square.each_strip([&](int own, int y, int x) {
        MCG_UNROLL for (int i = 0; i < kStrip; ++i) {
          const int column = lesser(x + i, map.width - 1 - square.left);
          const auto value = activation(load<N>(map.input.as<T>() + square.at(y, column)));
          seen[own][i] = column == x + i ? value : Vec<T, N>{};
        }
      });
      branch<0, 1>(square, seen, grad);
      branch<1, kDilation>(square, seen, grad);
      square.each_strip([&](int own, int y, int x) {
        MCG_UNROLL for (int i = 0; i < kStrip; ++i) {
          if (square.exists(y, x + i))
            store(grad_input.as<T>() + square.at(y, x + i), grad[own][i]);
        }
      });
    });
  }

  template <int kBranch, int kReach, class T, int N, class Strips>
  MCG_INLINE void branch(const Square<T, N>& square, const Strips& seen, Strips& grad) const {
    using V = Vec<T, N>;
    square.template fill<kReach>(grad_joint.as<T>(), 2, kBranch, [](V g) { return g; });
    MCG_UNROLL for (int row = 0; row < 3; ++row) {
      const int last = 9 * kBranch + 8 - 3 * row;  // the filter is mirrored
      V taps[3], totals[4] = {};
      MCG_UNROLL for (int i = 0; i < 3; ++i) taps[i] = square.row(map.filters, last - i);
      square.each_strip([&](int own, int y, int x) {
        square.template along<kReach>(y + (row - 1) * kReach, x, [&](int pixel, int tap, V g) {
          grad[own][pixel] += g * taps[tap];
          totals[tap] += g * seen[own][pixel];
          if (row == 1 && tap == 1) totals[3] += g;
        });
      });
      MCG_UNROLL for (int i = 0; i < 3; ++i)
          square.write_sum(sums, kFilterRows, last - i, totals[i]);
      if (row == 1) square.write_sum(sums, kFilterRows, kTaps + kBranch, totals[3]);
    }
  }
};

}  // namespace mcg::context_guided
