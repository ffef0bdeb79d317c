// Multi-scale deformable attention: each head's weighted sum of samples from every level.
#pragma once

#include "common/bilinear.h"

namespace mcg::deform_attention {

constexpr int kMaxLevels = 8;

struct Level {
  int height, width, first_token;
};

struct Sampling {
  int batch, tokens, queries, heads, channels, levels, points;
  int value_heads;  // `heads`, or 1 where all heads read the same values
  Level level[kMaxLevels];
  Buffer value;     // (batch, tokens, value_heads, channels)
  Buffer location;  // (batch, queries, heads, levels, points, 2), real: x, y in 0..1
  Buffer weight;    // (batch, queries, heads, levels, points), real

  MCG_INLINE int stride() const { return value_heads * channels; }
  int64_t items() const { return int64_t{batch} * heads * queries; }

  // Items count (image, head, query), so that neighbours read the same values. Returns the item's
  // row in the output, which counts (image, query, head).
  MCG_INLINE int64_t row(unsigned item) const {
    const unsigned strip = item / queries;
    return (int64_t{strip / heads} * queries + item % queries) * heads + strip % heads;
  }

  // Calls visit(index in weight, start of the level in value, the level, the point).
  template <class R, class Visit>
  MCG_INLINE void for_each_point(unsigned item, Visit visit) const {
    const unsigned strip = item / queries;
    const int64_t stride = this->stride();
    const int64_t start = int64_t{strip / heads} * tokens * stride + strip % value_heads * channels;
    int64_t index = row(item) * levels * points;
    for (int l = 0; l < levels; ++l) {
      const Level map = level[l];
      for (int p = 0; p < points; ++p, ++index) {
        const R* xy = location.as<R>() + 2 * index;
        visit(index, start + map.first_token * stride, map,
              Bilinear<R>(xy[1] * map.height - R(0.5), xy[0] * map.width - R(0.5), map.height,
                          map.width));
      }
    }
  }
};

struct Attend {
  static constexpr Plan kPlan{Shape::kStream};
  Sampling in;
  Buffer output;  // (batch, queries, heads, channels)

  Work work() const { return {in.items(), in.channels}; }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Team team) const {
#ifndef __CUDACC__
    // One CPU thread takes all of an item's channels: carry several vectors through each point.
    if (in.channels % (8 * N) == 0) return blocks<T, N, 8>(item, team);
    if (in.channels % (2 * N) == 0) return blocks<T, N, 2>(item, team);
#endif
    blocks<T, N, 1>(item, team);
  }

  template <class T, int N, int kVectors>
  MCG_INLINE void blocks(unsigned item, Team team) const {
    using R = Real<T>;
    for (int c = team.member * N * kVectors; c < in.channels; c += team.size * N * kVectors) {
      Vec<T, N> total[kVectors] = {};
      in.for_each_point<R>(item, [&](int64_t index, int64_t start, Level, const Bilinear<R>& at) {
        const R weight = in.weight.as<R>()[index];
        MCG_UNROLL for (int v = 0; v < kVectors; ++v) {
          at.template sample<N>(in.value.as<T>() + start + c + v * N, in.stride(), weight,
                                total[v]);
        }
      });
      T* row = output.as<T>() + in.row(item) * in.channels;
      MCG_UNROLL for (int v = 0; v < kVectors; ++v) store(row + c + v * N, total[v]);
    }
  }
};

struct AttendBackward {
  static constexpr Plan kPlan{Shape::kWarp, 4, 32, kAtomic};
  Sampling in;
  Buffer grad_output;
  Buffer grad_value;  // real, zeroed
  Buffer grad_location;
  Buffer grad_weight;

  Work work() const {
    return {in.items(), in.channels, int64_t{in.queries} * (in.heads / in.value_heads)};
  }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Team team) const {
    using R = Real<T>;
    const T* grad = grad_output.as<T>() + in.row(item) * in.channels;
    in.for_each_point<R>(item, [&](int64_t index, int64_t start, Level map, const Bilinear<R>& at) {
      const auto found = at.template backward<N>(in.value.as<T>() + start, in.stride(), grad,
                                                 grad_value.as<R>() + start, in.channels,
                                                 in.weight.as<R>()[index], team);
      if (team.member != 0) return;
      grad_weight.as<R>()[index] = found.scale;
      grad_location.as<R>()[2 * index] = found.x * map.width;
      grad_location.as<R>()[2 * index + 1] = found.y * map.height;
    });
  }
};

}  // namespace mcg::deform_attention
