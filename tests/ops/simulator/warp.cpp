#undef _FORTIFY_SOURCE  // which forbids a longjmp to another stack

#include "warp.h"

#include <setjmp.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>

int64_t last_launch[3];

namespace simulator {
namespace {

constexpr int kLanes = 32, kBlockThreads = 128;

struct Lane {
  enum { kDone, kReady, kWaiting } state;
  unsigned mask;
  int gap;
  uint64_t brought, taken;
  bool started;
  jmp_buf resume;  // swapcontext would make a system call at every switch
  char stack[1 << 18];
} lanes[kLanes];

jmp_buf scheduler;
const std::function<void(int64_t)>* body;  // null outside a cooperative launch
int64_t index;

void require(bool holds, const char* fault) {
  if (holds) return;
  std::fprintf(stderr, "simulated thread %ld: %s\n", long(index), fault);
  std::abort();
}

Lane& current() { return lanes[index % kLanes]; }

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
  threadIdx.x = thread % kBlockThreads;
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

// Frees the lanes in `mask` if all of them wait at the same kind of call.
void release(unsigned mask, int gap) {
  for (unsigned rest = mask; rest; rest &= rest - 1) {
    const Lane& lane = lanes[__builtin_ctz(rest)];
    if (lane.state != Lane::kWaiting || lane.mask != mask || lane.gap != gap) return;
  }
  for (unsigned rest = mask; rest; rest &= rest - 1) {
    const int i = __builtin_ctz(rest);
    lanes[i].taken = lanes[i ^ gap].brought;
    lanes[i].state = Lane::kReady;
  }
}

void run_warp(int64_t first, int64_t count) {
  for (int i = 0; i < kLanes; ++i) lanes[i].state = first + i < count ? Lane::kReady : Lane::kDone;
  const int order = first / kLanes % 2 * (kLanes - 1);  // every other warp runs backwards
  for (bool ran = true; ran;) {
    ran = false;
    for (int i = 0; i < kLanes; ++i) {
      select(first + (i ^ order));
      if (current().state == Lane::kReady) resume(), ran = true;
    }
    for (const Lane& lane : lanes) {
      if (lane.state == Lane::kWaiting) release(lane.mask, lane.gap);
    }
  }
  for (const Lane& lane : lanes) require(lane.state == Lane::kDone, "a masked lane never came");
}

}  // namespace

void run_grid(const std::function<void(int64_t)>& thread, int64_t count, bool cooperative) {
  require(count > 0, "an empty grid");
  body = cooperative ? &thread : nullptr;
  if (cooperative) {
    for (int64_t first = 0; first < count; first += kLanes) run_warp(first, count);
  } else {
    // Backwards, so that a thread which overruns into the next one's output is not covered up.
    for (int64_t i = count - 1; i >= 0; --i) select(i), thread(i);
  }
}

uint64_t exchange(unsigned mask, uint64_t value, int gap) {
  const int lane = index % kLanes;
  require(body, "only Shape::kWarp teams may cooperate");
  require(mask >> lane & 1, "the mask lacks the calling lane");
  require(gap < kLanes && (mask >> (lane ^ gap) & 1), "the mask lacks the lane that is read");
  current().state = Lane::kWaiting;
  current().mask = mask;
  current().gap = gap;
  current().brought = value;
  pause();
  return current().taken;
}

}  // namespace simulator
