// Changes of a channels-last map's size or type.
#pragma once

#include "common/vec.h"

namespace mcg::maps {

// Of the smaller of two maps. The larger has twice its height and width.
struct Sides {
  int batch, height, width, channels;

  Work work() const { return {int64_t{batch} * height * width, channels}; }

  // Calls visit(y, x, address in the smaller map, address of its top left pixel in the larger).
  template <int N, class Visit>
  MCG_INLINE void each(unsigned item, Team team, Visit visit) const {
    const unsigned line = item / width, x = item % width;
    for (int c = team.member * N; c < channels; c += team.size * N) {
      visit(int(line % height), int(x), int64_t{item} * channels + c,
            (int64_t{line} * 2 * width + x) * 2 * channels + c);
    }
  }

  MCG_INLINE int64_t step(int down, int right) const {
    return (int64_t{down} * 2 * width + right) * channels;
  }
};

// 3x3 with a stride of 2. As in torch, the first of equal values wins, and NaN beats all.
template <bool kRemember>
struct MaxPool {
  static constexpr Plan kPlan{Shape::kStream};
  Sides sides;
  Buffer input, output;
  Buffer winner;  // like the output: which of the nine it was, if kRemember

  Work work() const { return sides.work(); }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Team team) const {
    using V = Vec<T, N>;
    sides.each<N>(item, team, [&](int y, int x, int64_t small, int64_t large) {
      // A tap beyond the edge repeats its neighbour.
      const int up = y > 0 ? -1 : 0, back = x > 0 ? -1 : 0;
      Raw<T, N> raw[9];
      MCG_UNROLL for (int i = 0; i < 9; ++i) {
        raw[i] = fetch<N>(input.as<T>() + large +
                          sides.step(greater(i / 3 - 1, up), greater(i % 3 - 1, back)));
      }
      const auto choose = [](auto value, auto best, auto won, auto lost) {
        return (value > best) | (value != value) ? won : lost;
      };
      V best = widen(raw[0]), tap = V{} + Real<T>(3 * up + back + 4);
      MCG_UNROLL for (int i = 1; i < 9; ++i) {
        const V value = widen(raw[i]);
        const int here = 3 * greater(i / 3 - 1, up) + greater(i % 3 - 1, back) + 4;
        if constexpr (kRemember) tap = lanewise(choose, value, best, V{} + Real<T>(here), tap);
        best = lanewise(choose, value, best, value, best);
      }
      store(output.as<T>() + small, best);
      if constexpr (kRemember) store(winner.as<T>() + small, tap);
    });
  }
};

// An item is a 2x2 square of the input, which lies in four windows.
struct MaxPoolBackward {
  static constexpr Plan kPlan{Shape::kStream};
  Sides sides;
  Buffer grad, winner, grad_input;

  Work work() const { return sides.work(); }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Team team) const {
    using V = Vec<T, N>;
    sides.each<N>(item, team, [&](int y, int x, int64_t small, int64_t large) {
      Raw<T, N> grads[4] = {}, winners[4] = {};
      MCG_UNROLL for (int w = 0; w < 4; ++w) {
        if (y + w / 2 == sides.height || x + w % 2 == sides.width) continue;
        const int64_t at = small + int64_t{w / 2 * sides.width + w % 2} * sides.channels;
        grads[w] = fetch<N>(grad.as<T>() + at), winners[w] = fetch<N>(winner.as<T>() + at);
      }
      MCG_UNROLL for (int p = 0; p < 4; ++p) {
        V total = {};
        MCG_UNROLL for (int w = 0; w < 4; ++w) {
          const int row = p / 2 + 1 - w / 2 * 2, column = p % 2 + 1 - w % 2 * 2;
          if (row < 0 || column < 0) continue;
          const Real<T> tap = 3 * row + column;
          total += lanewise([=](auto won, auto g) { return won == tap ? g : decltype(g){}; },
                            widen(winners[w]), widen(grads[w]));
        }
        store(grad_input.as<T>() + large + sides.step(p / 2, p % 2), total);
      }
    });
  }
};

// The sum of each 2x2 square, which is the gradient of upsampling.
struct SumPool {
  static constexpr Plan kPlan{Shape::kStream};
  Sides sides;
  Buffer input, output;

  Work work() const { return sides.work(); }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Team team) const {
    sides.each<N>(item, team, [&](int, int, int64_t small, int64_t large) {
      Vec<T, N> total = {};
      MCG_UNROLL for (int p = 0; p < 4; ++p) total +=
          load<N>(input.as<T>() + large + sides.step(p / 2, p % 2));
      store(output.as<T>() + small, total);
    });
  }
};

// RGB bytes to numbers from 0 to 1, and zeros in any further channels.
struct Images {
  static constexpr Plan kPlan{Shape::kStream, 8, 1};
  static constexpr int kMostChannels = 8;
  int batch, pixels, channels;
  Buffer bytes;   // (batch, pixels, 3), uint8
  Buffer colour;  // (batch, 3, 3), real, optional: mixes the channels
  Buffer images;  // (batch, pixels, channels)

  Work work() const { return {int64_t{batch} * pixels, channels}; }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Team) const {
    using R = Real<T>;
    const uint8_t* rgb = bytes.as<uint8_t>() + int64_t{item} * 3;
    const R plain[3] = {rgb[0] / R(255), rgb[1] / R(255), rgb[2] / R(255)};
    alignas(16) R values[greater(kMostChannels, N)] = {plain[0], plain[1], plain[2]};
    if (colour) {
      const R* matrix = colour.as<R>() + item / pixels * 9;
      MCG_UNROLL for (int i = 0; i < 3; ++i) {
        const R mixed =
            matrix[3 * i] * plain[0] + matrix[3 * i + 1] * plain[1] + matrix[3 * i + 2] * plain[2];
        values[i] = lesser(greater(mixed, R(0)), R(1));
      }
    }
    MCG_UNROLL for (int c = 0; c < kMostChannels; c += N) {
      if (c < channels) store(images.as<T>() + int64_t{item} * channels + c, load<N>(values + c));
    }
  }
};

}  // namespace mcg::maps
