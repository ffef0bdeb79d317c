// Exact minimum-cost assignment of queries to objects, by shortest augmenting paths.
// A team solves one problem, and its members share the columns between them.
#pragma once

#include <cfloat>

#include "common/vec.h"

namespace mcg::assignment {

struct Assign {
  static constexpr Shape kShape = Shape::kWarp;
  static constexpr double kWorst = 1e9;  // stands in for NaN and infinite costs
  int problems, objects, queries;
  Buffer cost;     // (problems, objects, queries), real
  Buffer count;    // (problems), int64: the objects after this many are padding
  Buffer duals;    // (problems, 3, longer side), double: scratch
  Buffer links;    // (problems, 4, longer side), int32: scratch
  Buffer matched;  // (problems, queries), int64: each query's object, or -1

  Work work() const { return {problems, 32}; }

  template <class T, int>
  MCG_INLINE void run(int64_t item, Team team) const {
    const int64_t stated = count.as<int64_t>()[item];
    const int present = stated < 0 ? 0 : stated > objects ? objects : int(stated);
    // Rows are whichever side is shorter, so that every row finds a column.
    const bool crowded = present > queries;
    const int rows = crowded ? queries : present, columns = crowded ? present : queries;
    const int64_t row_stride = crowded ? 1 : queries, column_stride = crowded ? queries : 1;
    const Real<T>* costs = cost.as<Real<T>>() + item * objects * queries;

    const int side = objects > queries ? objects : queries;
    double* row_dual = duals.as<double>() + item * 3 * side;
    double *column_dual = row_dual + side, *distance = column_dual + side;
    int* row_of = links.as<int>() + item * 4 * side;
    int *column_of = row_of + side, *reached_from = column_of + side, *done = reached_from + side;
    for (int j = team.member; j < columns; j += team.size) {
      row_dual[j] = column_dual[j] = 0;
      row_of[j] = column_of[j] = -1;
    }
    team.sync();

    for (int start = 0; start < rows; ++start) {
      for (int j = team.member; j < columns; j += team.size) distance[j] = DBL_MAX, done[j] = 0;
      double reach = 0;
      int column = 0;
      for (int row = start; row >= 0; row = row_of[column]) {
        const double base = reach - row_dual[row];
        int rank = 2 * columns;  // on a tie, a free column ends the search sooner
        reach = DBL_MAX;
        for (int j = team.member; j < columns; j += team.size) {
          if (done[j]) continue;
          const double given = costs[row * row_stride + j * column_stride];
          const double bounded = given < -kWorst ? -kWorst : given < kWorst ? given : kWorst;
          const double through = base + bounded - column_dual[j];
          if (through < distance[j]) distance[j] = through, reached_from[j] = row;
          keep_least(reach, rank, distance[j], row_of[j] < 0 ? j : columns + j);
        }
        team.share_least(reach, rank);
        column = rank % columns;
        if (column % team.size == team.member) done[column] = 1;
      }
      team.sync();
      for (int j = team.member; j < columns; j += team.size) {
        if (!done[j] || row_of[j] < 0) continue;
        column_dual[j] -= reach - distance[j];
        row_dual[row_of[j]] += reach - distance[j];
      }
      team.sync();
      if (team.member == 0) {
        row_dual[start] = reach;
        while (column >= 0) {
          const int row = reached_from[column], freed = column_of[row];
          row_of[column] = row;
          column_of[row] = column;
          column = freed;
        }
      }
      team.sync();
    }
    for (int q = team.member; q < queries; q += team.size) {
      matched.as<int64_t>()[item * queries + q] = crowded ? column_of[q] : row_of[q];
    }
  }
};

}  // namespace mcg::assignment
