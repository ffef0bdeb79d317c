// Exact minimum-cost assignment of queries to objects, by shortest augmenting paths, and its cost.
#pragma once

#include <cfloat>
#include <cmath>

#include "common/block.h"

namespace mcg::assignment {

struct Problems {
  int problems, objects, queries;
  int lists;     // of objects; problem p takes list p % lists
  Buffer count;  // (lists), int64: the objects after this many are padding
  Buffer cost;   // (problems, objects, queries), real

  MCG_INLINE int present(unsigned problem) const {
    return int(greater<int64_t>(0, lesser<int64_t>(count.as<int64_t>()[problem % lists], objects)));
  }
};

// class_cost * focal + l1_cost * L1 + giou_cost * (1 - GIoU). An item is a query and some objects.
struct Cost {
  static constexpr Plan kPlan{Shape::kStream, 1, 1, kRealOnly};
  static constexpr int kRun = 8;
  Problems in;
  int classes, all_queries;  // the queries after `in.queries` take no part
  Buffer logits, boxes;      // (problems, all_queries, classes) and (problems, all_queries, 4)
  Buffer labels, truth;      // (lists, objects), int64, and (lists, objects, 4)
  double class_cost, l1_cost, giou_cost;

  Work work() const { return {int64_t{in.problems} * parts_of(in.objects, kRun) * in.queries, 1}; }

  template <class R, int>
  MCG_INLINE void run(unsigned item, Team) const {
    const unsigned runs = parts_of(in.objects, kRun), query = item % in.queries,
                   problem = item / in.queries / runs;
    const int first = item / in.queries % runs * kRun,
              end = lesser(first + kRun, in.present(problem));
    const int64_t row = int64_t{problem} * all_queries + query,
                  list = int64_t{problem % in.lists} * in.objects;
    const R* a = boxes.as<R>() + 4 * row;
    for (int object = first; object < end; ++object) {
      const int64_t label =
          greater<int64_t>(0, lesser<int64_t>(labels.as<int64_t>()[list + object], classes - 1));
      const R score = 1 / (1 + std::exp(-logits.as<R>()[row * classes + label])), rest = 1 - score;
      const R focal = R(0.75) * score * score * std::log(rest + R(1e-8)) -
                      R(0.25) * rest * rest * std::log(score + R(1e-8));
      const R* b = truth.as<R>() + 4 * (list + object);
      R l1 = 0, overlap = 1, hull = 1;
      MCG_UNROLL for (int i = 0; i < 2; ++i) {
        const R moved = std::abs(a[i] - b[i]), grown = std::abs(a[i + 2] - b[i + 2]);
        const R mean = (a[i + 2] + b[i + 2]) / 2, apart = greater(moved, grown / 2);
        l1 += moved + grown, overlap *= greater(mean - apart, R(0)), hull *= mean + apart;
      }
      const R joined = greater(a[2] * a[3] + b[2] * b[3] - overlap, R(1e-12));
      const R giou = overlap / joined - 1 + joined / greater(hull, R(1e-12));
      in.cost.as<R>()[(int64_t{problem} * in.objects + object) * in.queries + query] =
          R(class_cost) * focal + R(l1_cost) * l1 + R(giou_cost) * (1 - giou);
    }
  }
};

// A block solves one problem, and its members share the columns between them.
struct Assign {
  static constexpr Plan kPlan{Shape::kBlock, 1, 320, kRealOnly};
  static constexpr double kWorst = 1e9;  // stands in for NaN and infinite costs
  // Beyond this, float32 would lose the differences between small costs. Most GPUs are very slow
  // in double precision, so only such problems get it.
  static constexpr float kFloatLimit = 128;
  static constexpr int kSharedSide = kGpu ? 1024 : 1;
  Problems in;
  Buffer duals;    // (problems, 3, longer side), double: scratch where shared memory is too small
  Buffer links;    // (problems, 4, longer side), int32: likewise
  Buffer matched;  // (problems, queries), int64: each query's object, or -1

  Work work() const { return {in.problems, 1}; }

  template <class R, int>
  MCG_INLINE void run(unsigned item, Block block) const {
    MCG_SHARED double shared_duals[3 * kSharedSide];
    MCG_SHARED int shared_links[4 * kSharedSide];
    const int side = greater(in.objects, in.queries);
    const R* costs = in.cost.as<R>() + int64_t{item} * in.objects * in.queries;
    int turn = 0, rank = 0;
    if (kGpu && side <= kSharedSide) {
      float small = 1;
      for (int i = block.member, end = in.present(item) * in.queries; i < end; i += block.size) {
        small = std::abs(costs[i]) <= kFloatLimit ? small : 0;
      }
      block.share_least(small, rank, turn);
      if (small == 1)
        return solve(item, block, costs, reinterpret_cast<float*>(shared_duals), shared_links, side,
                     turn);
    }
    solve(item, block, costs, duals.as<double>() + int64_t{item} * 3 * side,
          links.as<int>() + int64_t{item} * 4 * side, side, turn);
  }

  template <class R, class D>
  MCG_INLINE void solve(unsigned item, Block block, const R* costs, D* row_dual, int* row_of,
                        int side, int turn) const {
    // Rows are whichever side is shorter, so that every row finds a column.
    const int present = in.present(item), queries = in.queries;
    const bool crowded = present > queries;
    const int rows = crowded ? queries : present, columns = crowded ? present : queries;
    const int64_t row_stride = crowded ? 1 : queries, column_stride = crowded ? queries : 1;
    D *column_dual = row_dual + side, *distance = column_dual + side;
    int *column_of = row_of + side, *reached_from = column_of + side, *done = reached_from + side;
    for (int j = block.member; j < columns; j += block.size) {
      row_dual[j] = column_dual[j] = 0;
      row_of[j] = column_of[j] = -1;
    }
    block.sync();

    for (int start = 0; start < rows; ++start) {
      for (int j = block.member; j < columns; j += block.size) distance[j] = FLT_MAX, done[j] = 0;
      D reach = 0;
      int column = 0;
      for (int row = start; row >= 0; row = row_of[column]) {
        const D base = reach - row_dual[row];
        int rank = 2 * columns;  // on a tie, a free column ends the search sooner
        reach = FLT_MAX;
        for (int j = block.member; j < columns; j += block.size) {
          if (done[j]) continue;
          const D given = costs[row * row_stride + j * column_stride], worst = D(kWorst);
          const D through = base +
                            (given < -worst  ? -worst
                             : given < worst ? given
                                             : worst) -
                            column_dual[j];
          if (through < distance[j]) distance[j] = through, reached_from[j] = row;
          keep_least(reach, rank, distance[j], row_of[j] < 0 ? j : columns + j);
        }
        block.share_least(reach, rank, turn);
        column = rank < columns ? rank : rank - columns;
        if (column % block.size == block.member) done[column] = 1;
      }
      for (int j = block.member; j < columns; j += block.size) {
        if (!done[j] || row_of[j] < 0) continue;
        column_dual[j] -= reach - distance[j];
        row_dual[row_of[j]] += reach - distance[j];
      }
      block.sync();
      if (block.member == 0) {
        row_dual[start] = reach;
        while (column >= 0) {
          const int row = reached_from[column], freed = column_of[row];
          row_of[column] = row;
          column_of[row] = column;
          column = freed;
        }
      }
      block.sync();
    }
    for (int q = block.member; q < queries; q += block.size) {
      matched.as<int64_t>()[int64_t{item} * queries + q] = crowded ? column_of[q] : row_of[q];
    }
  }
};

}  // namespace mcg::assignment
