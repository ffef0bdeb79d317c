// Deformable attention from a linear layer's raw output: positions, softmax and all levels at once.
//
// The levels' samples are laid side by side, not summed, so each may have its own width. After
// them comes the weight that fell on each level's map, which is what a bias of its values counts.
#pragma once

#include "common/bilinear.h"

namespace mcg::decoder {

constexpr int kMaxLevels = 8, kMaxPoints = 4;

struct Level {
  Buffer map;   // (batch, height, width, stride)
  Buffer grad;  // the same, real, to add to
  int height, width, stride;
  int start, channels;  // that the first head reads
  int head_step;        // from one head's channels to the next's; 0 if all read the same
  int column;           // where its samples start in a row of the output
};

struct Sampling {
  int batch, queries, heads, levels, points;
  int unit;  // divides every level's channels
  int row;   // of the output: the levels' channels, then kMaxLevels weights
  int raw_width, raw_start;
  Level level[kMaxLevels];
  Buffer raw;    // (batch, queries, raw_width): (heads, levels, points, 2) offsets, then the logits
  Buffer boxes;  // (batch, queries, 4), real

  // One head of one query.
  template <class T, class R = Real<T>>
  struct Head {
    const Sampling& in;
    int image, head;
    int64_t offsets, logits, row;
    R x, y, unit_x, unit_y, most, total;

    // `index` counts (image, query, head), since a query's heads read the same few pixels.
    MCG_INLINE Head(const Sampling& in, unsigned index) : in(in), head(index % in.heads) {
      const unsigned query = index / in.heads;
      const int samples = in.levels * in.points;
      image = query / in.queries;
      const int64_t start = int64_t{query} * in.raw_width + in.raw_start;
      offsets = start + 2 * head * samples, logits = start + (2 * in.heads + head) * samples;
      row = (int64_t{head} * in.batch * in.queries + query) * in.row;
      const R* box = in.boxes.as<R>() + int64_t{query} * 4;
      x = box[0], y = box[1], unit_x = box[2] / (2 * in.points), unit_y = box[3] / (2 * in.points);
      most = raw(logits), total = 0;
      for (int i = 1; i < samples; ++i) most = greater(most, raw(logits + i));
      for (int i = 0; i < samples; ++i) total += std::exp(raw(logits + i) - most);
    }

    MCG_INLINE R raw(int64_t at) const { return load_one(in.raw.as<T>() + at); }
    MCG_INLINE R weight(int sample) const { return std::exp(raw(logits + sample) - most) / total; }

    MCG_INLINE Bilinear<R> point(const Level& map, int sample) const {
      return {(y + raw(offsets + 2 * sample + 1) * unit_y) * map.height - R(0.5),
              (x + raw(offsets + 2 * sample) * unit_x) * map.width - R(0.5), map.height, map.width};
    }

    MCG_INLINE int64_t start(const Level& map) const {
      return int64_t{image} * map.height * map.width * map.stride + map.start +
             head * map.head_step;
    }
  };
};

struct Sample {
  static constexpr Plan kPlan{Shape::kStream, 8, 8};
  Sampling in;
  Buffer output;  // (heads, batch * queries, row)

  MCG_ANYWHERE unsigned each_level() const { return unsigned(in.batch) * in.queries * in.heads; }
  Work work() const { return {int64_t{in.batch} * in.queries * in.heads * in.levels, in.unit}; }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Team team) const {
    using R = Real<T>;
    // A GPU's neighbouring threads must loop alike, and a CPU's threads must get equal work.
    const int l = kGpu ? item / each_level() : item % in.levels;
    const Sampling::Head<T> head(in, kGpu ? item % each_level() : item / in.levels);
    const Level& map = in.level[l];
    Bilinear<R> points[kMaxPoints];
    R weights[kMaxPoints], on_map = 0;
    MCG_UNROLL for (int p = 0; p < kMaxPoints; ++p) {
      const int sample = l * in.points + lesser(p, in.points - 1);
      weights[p] = p < in.points ? head.weight(sample) : 0;
      points[p] = weights[p] == 0 ? Bilinear<R>(-2, -2, 1, 1) : head.point(map, sample);
      on_map += weights[p] * points[p].on_map();
    }
    const T* values = map.map.as<T>() + head.start(map);
    T* out = output.as<T>() + head.row;
    for (int c = team.member * N; c < map.channels; c += team.size * N) {
      Vec<T, N> total = {};
      MCG_UNROLL for (int p = 0; p < kMaxPoints; ++p) points[p].template sample<N>(
          values + c, map.stride, weights[p], total);
      store(out + map.column + c, total);
    }
    if (team.member != 0) return;
    for (int i = l; i < kMaxLevels; i += in.levels)
      store_one(out + in.row - kMaxLevels + i, i == l ? on_map : 0);
  }
};

struct SampleBackward {
  static constexpr Plan kPlan{Shape::kWarp, 4, 32, kAtomic};
  Sampling in;
  Buffer grad_output;
  Buffer grad_raw;

  Work work() const {
    return {int64_t{in.batch} * in.queries * in.heads, in.unit, int64_t{in.queries} * in.heads};
  }

  template <class T, int N>
  MCG_INLINE void run(unsigned item, Team team) const {
    using R = Real<T>;
    const Sampling::Head<T> head(in, item);
    const T* grad = grad_output.as<T>() + head.row;
    R grad_weights[kMaxLevels * kMaxPoints], mean = 0;
    for (int l = 0, sample = 0; l < in.levels; ++l) {
      const Level& map = in.level[l];
      const R grad_on_map = load_one(grad + in.row - kMaxLevels + l);
      for (int p = 0; p < in.points; ++p, ++sample) {
        const R weight = head.weight(sample);
        typename Bilinear<R>::Gradients found = {};
        if (weight != 0) {
          found = head.point(map, sample)
                      .template backward<N>(map.map.as<T>() + head.start(map), map.stride,
                                            grad + map.column, map.grad.as<R>() + head.start(map),
                                            map.channels, weight, team, grad_on_map);
        }
        grad_weights[sample] = found.scale, mean += found.scale * weight;
        if (team.member != 0) continue;
        store_one(grad_raw.as<T>() + head.offsets + 2 * sample, found.x * map.width * head.unit_x);
        store_one(grad_raw.as<T>() + head.offsets + 2 * sample + 1,
                  found.y * map.height * head.unit_y);
      }
    }
    for (int sample = team.member; sample < in.levels * in.points; sample += team.size) {
      store_one(grad_raw.as<T>() + head.logits + sample,
                head.weight(sample) * (grad_weights[sample] - mean));
    }
  }
};

}  // namespace mcg::decoder
