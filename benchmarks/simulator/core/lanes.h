// A value for each lane of a warp. The loops are written so that the compiler vectorises them.
#pragma once
#include <algorithm>
#include <cstdint>
#include <cstring>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i32 = int32_t;
using i64 = int64_t;

#define INLINE inline __attribute__((always_inline))

using Mask = u32;  // a bit for each lane
constexpr int WARP_SIZE = 32;
constexpr Mask ALL_LANES = ~0u;

template <class T> struct alignas(64) Lanes {
  T values[WARP_SIZE];
  INLINE T& operator[](int lane) { return values[lane]; }
  INLINE const T& operator[](int lane) const { return values[lane]; }
};
using Words = Lanes<u32>;
using Floats = Lanes<float>;

template <class To, class From> INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class Value> INLINE auto lanewise(Value value) {
  Lanes<decltype(value(0))> result;
#pragma GCC unroll 1
  for (int lane = 0; lane < WARP_SIZE; ++lane) result[lane] = value(lane);
  return result;
}

template <class T> INLINE Lanes<T> broadcast(T value) {
  return lanewise([=](int) { return value; });
}

template <class Test> INLINE Mask lanes_where(Test test) {
  Mask mask = 0;
#pragma GCC unroll 1
  for (int lane = 0; lane < WARP_SIZE; ++lane) mask |= Mask(test(lane)) << lane;
  return mask;
}

INLINE u32 has_lane(Mask mask, int lane) { return mask >> lane & 1; }
INLINE int first_lane(Mask mask) { return __builtin_ctz(mask); }

template <class Visit> INLINE void for_lanes(Mask mask, Visit visit) {
  for (; mask; mask &= mask - 1) visit(first_lane(mask));
}

// Both sides are read first, which keeps a branch out of the loop.
template <class T> INLINE T pick(bool first, T a, T b) { return first ? a : b; }
