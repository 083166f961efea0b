// What a kernel and the scheduler know of each other.
#pragma once

#include <cstdint>

struct dim3 {
  unsigned x, y, z;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace sim {

// The accesses to arrays that the running thread may make before others get their turn.
extern long accesses_left;
void pause();

// Waits for the 32 threads of the warp, and gives the value of each. All must name one operation.
enum Operation { SYNC = 1, BALLOT, SHUFFLE };
const uint64_t* exchange(Operation operation, uint64_t value);

// Ends the launch.
[[noreturn]] void fail(const char* format, ...);

}  // namespace sim
