// The decoder's work on single tokens and queries.
#pragma once

#include <cmath>

#include "common/block.h"

namespace mcg::decoder {

// Layer norm of x + y.
struct Sum {
  int rows, channels;
  Buffer x, y;    // (rows, channels)
  Buffer weight;  // (channels), real
  double eps;

  template <class T, int N>
  MCG_INLINE Vec<T, N> at(unsigned row, int c) const {
    const int64_t index = int64_t{row} * channels + c;
    return load<N>(x.as<T>() + index) + load<N>(y.as<T>() + index);
  }

  // Calls visit(channel, the normalised sum), as often as `use` asks. Rows stay in the cache.
  template <class T, int N, class Use>
  MCG_INLINE void normalised(unsigned row, Team team, Use use) const {
    using R = Real<T>;
    const auto each = [&](auto visit) {
      for (int c = team.member * N; c < channels; c += team.size * N) visit(c, at<T, N>(row, c));
    };
    Vec<T, N> total = {}, squares = {};
    each([&](int, auto value) { total += value; });
    const R mean = team.sum(sum(total)) / channels;
    each([&](int, auto value) { squares += (value - mean) * (value - mean); });
    const R inverse = 1 / std::sqrt(team.sum(sum(squares)) / channels + R(eps));
    use(inverse,
        [&](auto visit) { each([&](int c, auto value) { visit(c, (value - mean) * inverse); }); });
  }
};

struct LayerNorm {
  static constexpr Plan kPlan{Shape::kWarp};
  Sum in;
  Buffer bias;
  Buffer output;

  Work work() const { return {in.rows, in.channels}; }

  template <class T, int N>
  MCG_INLINE void run(unsigned row, Team team) const {
    using R = Real<T>;
    in.normalised<T, N>(row, team, [&](R, auto each) {
      each([&](int c, auto unit) {
        store(output.as<T>() + int64_t{row} * in.channels + c,
              unit * load<N>(in.weight.as<R>() + c) + load<N>(bias.as<R>() + c));
      });
    });
  }
};

struct LayerNormBackward {
  static constexpr Plan kPlan{Shape::kWarp};
  Sum in;
  Buffer grad;
  Buffer grad_sum;
  Buffer products;  // (rows, 2, channels): each row's part of the weight's and the bias's gradient

  Work work() const { return {in.rows, in.channels}; }

  template <class T, int N>
  MCG_INLINE void run(unsigned row, Team team) const {
    using R = Real<T>;
    const int64_t start = int64_t{row} * in.channels;
    const auto scaled = [&](int c) {
      return load<N>(grad.as<T>() + start + c) * load<N>(in.weight.as<R>() + c);
    };
    in.normalised<T, N>(row, team, [&](R inverse, auto each) {
      Vec<T, N> total = {}, along = {};
      each([&](int c, auto unit) { total += scaled(c), along += scaled(c) * unit; });
      const R mean = team.sum(sum(total)) / in.channels, slope = team.sum(sum(along)) / in.channels;
      each([&](int c, auto unit) {
        const auto g = load<N>(grad.as<T>() + start + c);
        store(grad_sum.as<T>() + start + c, (scaled(c) - unit * slope - mean) * inverse);
        store(products.as<T>() + 2 * start + c, g * unit);
        store(products.as<T>() + 2 * start + in.channels + c, g);
      });
    });
  }
};

// A token's best logit after layer norm, which is its best direction over its length.
struct Score {
  static constexpr Plan kPlan{Shape::kWarp, 8, 8};
  int batch, tokens, width, spread, classes, all_tokens, first_token;
  double eps;
  Buffer
      projected;  // (batch, tokens, width): `spread` channels of that length, then the directions
  Buffer bias;    // (classes), real
  Buffer scores;  // (batch, all_tokens), real

  Work work() const { return {int64_t{batch} * tokens, spread}; }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Team team) const {
    using R = Real<T>;
    const T* row = projected.as<T>() + int64_t{item} * width;
    Vec<T, N> squares = {};
    for (int c = team.member * N; c < spread; c += team.size * N)
      squares += load<N>(row + c) * load<N>(row + c);
    const R inverse = 1 / std::sqrt(team.sum(sum(squares)) + R(eps));
    const auto better = [](R a, R b) { return b > a || b != b ? b : a; };
    R best = -INFINITY;
    for (int c = team.member; c < classes; c += team.size)
      best = better(best, load_one(row + spread + c) * inverse + bias.as<R>()[c]);
    best = team.reduce(best, better);
    if (team.member == 0)
      scores.as<R>()[int64_t{item / tokens} * all_tokens + first_token + item % tokens] = best;
  }
};

// Moves each box by a change to its logits, and gives the first layer of its position code.
struct Refine {
  static constexpr Plan kPlan{Shape::kStream, 8, 64};
  int rows, channels, change_width;
  bool as_logits;         // `boxes` holds them already
  Buffer boxes, refined;  // (rows, 4), real
  Buffer change;          // (rows, change_width)
  Buffer layer;           // (5, channels), real: the weights of a box's four numbers, and the bias
  Buffer hidden;          // (rows, channels)

  Work work() const { return {rows, channels}; }

  template <class T, int N>
  MCG_INLINE void run(unsigned row, Team team) const {
    using R = Real<T>;
    R box[4];
    MCG_UNROLL for (int i = 0; i < 4; ++i) {
      const R given = boxes.as<R>()[int64_t{row} * 4 + i],
              inside = lesser(greater(given, R(1e-5)), 1 - R(1e-5));
      const R logit = as_logits ? given : std::log(inside / (1 - inside));
      box[i] =
          1 / (1 + std::exp(-logit - load_one(change.as<T>() + int64_t{row} * change_width + i)));
      if (team.member == 0) refined.as<R>()[int64_t{row} * 4 + i] = box[i];
    }
    for (int c = team.member * N; c < channels; c += team.size * N) {
      auto total = load<N>(layer.as<R>() + 4 * channels + c);
      MCG_UNROLL for (int i = 0; i < 4; ++i) total +=
          load<N>(layer.as<R>() + i * channels + c) * box[i];
      store(hidden.as<T>() + int64_t{row} * channels + c, activate(total, Activation::kRelu));
    }
  }
};

}  // namespace mcg::decoder
