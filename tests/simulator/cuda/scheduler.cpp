// Runs a grid of CUDA threads on one core. A few warps are resident at a time, taken in random
// order. Each of their threads has its own stack, and loses its turn after a random number of
// accesses. So no thread can count on another being ahead of it, even within its warp.

#include "scheduler.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace sim {

long accesses_left;

namespace {

constexpr int LANES = 32, RESIDENT_WARPS = 4, STACK_BYTES = 1 << 16;

struct Thread {
  enum { DONE, READY, WAITING } status;
  Operation awaited;
  uint64_t offered;
  jmp_buf resume;
  alignas(16) char stack[STACK_BYTES];
};

struct Warp {
  long number;  // in the grid, or -1 once there is none left to run
  Thread threads[LANES];
  uint64_t exchanged[LANES];
};

Warp warps[RESIDENT_WARPS];
Warp* warp;
Thread* thread;
jmp_buf scheduler;
std::minstd_rand random_number;
void (*kernel)(void**);
void** arguments;
char fault[400];

// What each stack runs: one CUDA thread after another.
void serve() {
  for (;;) {
    thread->status = Thread::DONE;
    pause();
    kernel(arguments);
  }
}

// swapcontext makes a system call, so it only enters each stack, and _longjmp does the rest.
void make_stacks() {
  for (Warp& each : warps) {
    for (Thread& one : each.threads) {
      ucontext_t context;
      getcontext(&context);
      context.uc_stack = {one.stack, 0, STACK_BYTES};
      makecontext(&context, serve, 0);
      thread = &one;
      if (!_setjmp(scheduler)) setcontext(&context);
    }
  }
}

__attribute__((noinline)) void give_turn(int lane) {
  long number = warp->number * LANES + lane;
  threadIdx = {unsigned(number % blockDim.x), 0, 0};
  blockIdx = {unsigned(number / blockDim.x), 0, 0};
  thread = &warp->threads[lane];
  accesses_left = random_number() % 8 ? random_number() % 512 : random_number() % 4;
  if (!_setjmp(scheduler)) _longjmp(thread->resume, 1);
}

// Lets the warp go on if all its threads wait. Returns whether any of them has more to do.
bool settle() {
  int done = 0, waiting = 0;
  for (Thread& each : warp->threads) {
    if (each.status == Thread::READY) return true;
    done += each.status == Thread::DONE;
    waiting += each.status == Thread::WAITING && each.awaited == warp->threads[0].awaited;
  }
  if (done == LANES) return false;
  if (waiting < LANES) {
    snprintf(fault, sizeof fault, "the threads of warp %ld wait for different things", warp->number);
  }
  for (int lane = 0; lane < LANES; lane++) {
    warp->exchanged[lane] = warp->threads[lane].offered;
    warp->threads[lane].status = Thread::READY;
  }
  return true;
}

void run(std::vector<long> queue) {
  auto admit = [&queue](Warp& place) {
    place.number = queue.empty() ? -1 : queue.back();
    if (queue.empty()) return;
    queue.pop_back();
    for (Thread& each : place.threads) each.status = Thread::READY;
  };
  for (Warp& each : warps) admit(each);
  for (bool is_busy = true; is_busy;) {
    is_busy = false;
    for (Warp& each : warps) {
      if (each.number < 0) continue;
      is_busy = true;
      warp = &each;
      unsigned first = random_number(), step = random_number() | 1;  // an odd step visits all
      for (unsigned i = 0; i < LANES && !*fault; i++) {
        int lane = (first + i * step) % LANES;
        if (each.threads[lane].status == Thread::READY) give_turn(lane);
      }
      if (!*fault && !settle()) admit(each);
      if (*fault) return;
    }
  }
}

}  // namespace

void pause() {
  if (!_setjmp(thread->resume)) _longjmp(scheduler, 1);
}

const uint64_t* exchange(Operation operation, uint64_t value) {
  thread->status = Thread::WAITING;
  thread->awaited = operation;
  thread->offered = value;
  pause();
  return warp->exchanged;
}

void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(fault, sizeof fault, format, values);
  va_end(values);
  _longjmp(scheduler, 1);
}

// Returns the fault, or an empty text.
extern "C" const char* launch(void (*entry)(void**), void** given, long blocks, long threads,
                              long seed) {
  if (!kernel || *fault) make_stacks();  // a fault leaves them in the middle of a kernel
  kernel = entry, arguments = given, *fault = 0;
  gridDim = {unsigned(blocks), 1, 1}, blockDim = {unsigned(threads), 1, 1};
  random_number.seed(seed);
  std::vector<long> queue(blocks * threads / LANES);
  std::iota(queue.begin(), queue.end(), 0);
  std::shuffle(queue.begin(), queue.end(), random_number);
#ifdef __SSE__  // CuPy compiles with -ftz=true, which flushes subnormal numbers to zero
  unsigned modes = _mm_getcsr();
  _mm_setcsr(modes | 0x8040);
#endif
  run(queue);
#ifdef __SSE__
  _mm_setcsr(modes);
#endif
  return fault;
}

}  // namespace sim
