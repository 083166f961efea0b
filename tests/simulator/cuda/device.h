// As much of CUDA C++ as the kernels use. There is no shared memory, and no barrier for a block.

#include <math.h>
#include <stddef.h>
#include <string.h>

#include <tuple>
#include <type_traits>
#include <utility>

#include "scheduler.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define CUPY_JIT_MODE
#define CUDART_INF HUGE_VAL
#define CUDART_INF_F HUGE_VALF
#define CUDART_NAN double(NAN)
#define CUDART_NAN_F NAN

// CuPy does not define NDEBUG, so the assertions of its headers run on a GPU too.
#undef assert
#define assert(holds) ((holds) ? void() : sim::fail("device-side assert: %s", #holds))

namespace sim {

inline void access() {
  if (--accesses_left < 0) pause();
}

// Stands between the read and the write of `a[i] += x`.
template <class T>
T interrupted(T value) {
  access();
  return value;
}

inline void check_index(long long index, long long length) {
  if (index < 0 || index >= length) fail("index %lld is out of range for %lld", index, length);
}

inline const uint64_t* whole_warp(unsigned mask, Operation operation, uint64_t value) {
  assert(mask == 0xffffffff);
  return exchange(operation, value);
}

template <class... Types, size_t... i>
void call(void (*kernel)(Types...), void** arguments, std::index_sequence<i...>) {
  kernel(*static_cast<Types*>(arguments[i])...);
}

template <class... Types>
void call(void (*kernel)(Types...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<Types...>());
}

}  // namespace sim

template <class A, class B>
std::common_type_t<A, B> min(A a, B b) {
  return a < b ? a : b;
}

template <class A, class B>
std::common_type_t<A, B> max(A a, B b) {
  return a > b ? a : b;
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned long long atomicOr(unsigned long long* address, unsigned long long bits) {
  return std::exchange(*address, *address | bits);
}

inline void __syncwarp(unsigned mask = 0xffffffff) { sim::whole_warp(mask, sim::SYNC, 0); }

inline unsigned __ballot_sync(unsigned mask, int vote) {
  const uint64_t* votes = sim::whole_warp(mask, sim::BALLOT, vote != 0);
  unsigned word = 0;
  for (int lane = 0; lane < 32; lane++) word |= votes[lane] << lane;
  return word;
}

inline double __shfl_xor_sync(unsigned mask, double value, int flipped, int width) {
  assert(width == 32);
  const uint64_t* values = sim::whole_warp(mask, sim::SHUFFLE, __builtin_bit_cast(uint64_t, value));
  return __builtin_bit_cast(double, values[(threadIdx.x ^ flipped) % 32]);
}

// CuPy's own array does the indexing, with its own assertions and its own width of indices.
#define CArray CuPyArray
#include "cupy/carray.cuh"
#undef CArray

// This one first checks each index against its axis, and lets other threads run.
template <class T, int axes, bool contiguous, bool index_32_bits>
struct CArray : CuPyArray<T, axes, contiguous, index_32_bits> {
  using Base = CuPyArray<T, axes, contiguous, index_32_bits>;
  template <int fewer>
  using Slice = CArray<T, axes - fewer, contiguous, index_32_bits>;

  CArray() = default;
  CArray(const Base& array) : Base(array) {}

  T& operator[](ptrdiff_t index) {
    sim::check_index(index, this->size());
    sim::access();
    return Base::operator[](index);
  }

  template <class Tuple>
  T& _indexing(const Tuple& indices) {
    check(indices);
    sim::access();
    return Base::_indexing(indices);
  }

  template <class Tuple, int fewer>
  Slice<fewer> _slicing(const Tuple& indices, Dim<fewer> count) {
    check(indices);
    return Base::_slicing(indices, count);
  }

  template <int fewer = 1>
  Slice<fewer> _slicing(long long index) {
    sim::check_index(index, this->shape()[0]);
    return Base::_slicing(index);
  }

 private:
  template <class Tuple>
  void check(const Tuple& indices) const {
    const ptrdiff_t* length = this->shape();
    std::apply([&](auto... index) { (sim::check_index(index, *length++), ...); }, indices);
  }
};
