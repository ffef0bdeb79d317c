#undef _FORTIFY_SOURCE  // which forbids a longjmp to another stack

#include "warp.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

int64_t last_launch[3];

namespace simulator {
namespace {

constexpr int kLanes = 32, kMostThreads = 1024;
int block_threads;

struct Lane {
  enum { kDone, kReady, kWaiting, kAtBarrier } state;
  unsigned mask;
  int gap;
  uint64_t brought, taken;
  bool started;
  jmp_buf resume;  // swapcontext would make a system call at every switch
  char stack[1 << 17];
} lanes[kMostThreads];

jmp_buf scheduler;
const std::function<void(int64_t)>* body;  // null outside a cooperative launch
int64_t index;

void require(bool holds, const char* fault) {
  if (holds) return;
  std::fprintf(stderr, "simulated thread %ld: %s\n", long(index), fault);
  std::abort();
}

Lane& current() { return lanes[index % block_threads]; }

void pause() {
  if (!_setjmp(current().resume)) _longjmp(scheduler, 1);
}

void fiber() {
  for (;; pause()) {
    (*body)(index);
    current().state = Lane::kDone;
  }
}

void select(int64_t thread) {
  index = thread;
  threadIdx.x = thread % block_threads;
  blockIdx.x = thread / block_threads;
}

void resume() {
  if (_setjmp(scheduler)) return;
  if (current().started) _longjmp(current().resume, 1);
  current().started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = current().stack;
  context.uc_stack.ss_size = sizeof current().stack;
  makecontext(&context, fiber, 0);
  setcontext(&context);
}

// Frees the lanes of a warp that `mask` names, if all of them wait at the same kind of call.
void release(Lane* warp, unsigned mask, int gap) {
  int64_t least = INT64_MAX;
  for (unsigned rest = mask; rest; rest &= rest - 1) {
    const Lane& lane = warp[__builtin_ctz(rest)];
    if (lane.state != Lane::kWaiting || lane.mask != mask || lane.gap != gap) return;
    least = std::min(least, int64_t(lane.brought));
  }
  for (unsigned rest = mask; rest; rest &= rest - 1) {
    const int i = __builtin_ctz(rest);
    warp[i].taken = gap == kLeast ? least : warp[i ^ gap].brought;
    warp[i].state = Lane::kReady;
  }
}

// Until each of its lanes has ended or waits for the block.
void run_warp(int64_t first, bool backwards) {
  Lane* warp = lanes + first % block_threads;
  for (bool ran = true; ran;) {
    ran = false;
    for (int i = 0; i < kLanes; ++i) {
      select(first + (backwards ? kLanes - 1 - i : i));
      if (current().state == Lane::kReady) resume(), ran = true;
    }
    for (int i = 0; i < kLanes; ++i) {
      if (warp[i].state == Lane::kWaiting) release(warp, warp[i].mask, warp[i].gap);
    }
  }
  for (int i = 0; i < kLanes; ++i)
    require(warp[i].state != Lane::kWaiting, "a masked lane never came");
}

void run_block(int64_t first, int64_t count) {
  for (int i = 0; i < block_threads; ++i)
    lanes[i].state = first + i < count ? Lane::kReady : Lane::kDone;
  // The order changes from block to block and from barrier to barrier.
  for (int turn = first / block_threads % 2;; ++turn) {
    for (int i = 0; i < block_threads; i += kLanes) {
      run_warp(first + (turn % 2 ? block_threads - kLanes - i : i), (turn + i / kLanes) % 2);
    }
    int waiting = 0;
    for (int i = 0; i < block_threads; ++i) {
      if (lanes[i].state == Lane::kAtBarrier) lanes[i].state = Lane::kReady, ++waiting;
    }
    if (waiting == 0) return;
    require(waiting == block_threads, "only some of a block came to a barrier");
  }
}

}  // namespace

void run_grid(const std::function<void(int64_t)>& thread, int64_t count, int threads,
              bool cooperative) {
  block_threads = threads;
  require(count > 0, "an empty grid");
  body = cooperative ? &thread : nullptr;
  if (cooperative) {
    for (int64_t first = 0; first < count; first += threads) run_block(first, count);
  } else {
    // Backwards, so that a thread which overruns into the next one's output is not covered up.
    for (int64_t i = count - 1; i >= 0; --i) select(i), thread(i);
  }
}

void barrier() {
  require(body, "Shape::kStream teams may not cooperate");
  current().state = Lane::kAtBarrier;
  pause();
}

uint64_t exchange(unsigned mask, uint64_t value, int gap) {
  const int lane = index % kLanes;
  require(body, "Shape::kStream teams may not cooperate");
  require(mask >> lane & 1, "the mask lacks the calling lane");
  require(gap == kLeast || (gap < kLanes && (mask >> (lane ^ gap) & 1)),
          "the mask lacks the lane that is read");
  current().state = Lane::kWaiting;
  current().mask = mask;
  current().gap = gap;
  current().brought = value;
  pause();
  return current().taken;
}

}  // namespace simulator
