// The narrow floating-point formats.
#pragma once
#include <cmath>

#include "lanes.h"

constexpr u32 SIGN_BIT = 0x80000000, EXPONENT_BITS = 0x7f800000, GPU_NAN = 0x7fffffff;

INLINE float as_float(u32 bits) { return bit_cast<float>(bits); }
INLINE u32 as_bits(float x) { return bit_cast<u32>(x); }
INLINE u32 flush_subnormal(u32 bits) { return pick(bits & EXPONENT_BITS, bits, bits & SIGN_BIT); }

INLINE float from_bf16(u32 bits) { return as_float(bits << 16); }

INLINE float from_f16(u32 bits) {
  const u32 magnitude = bits & 0x7fff, sign = bits << 16 & SIGN_BIT;
  const u32 normal = (magnitude << 13) + pick(magnitude >= 0x7c00, 224u << 23, 112u << 23);
  return as_float(sign | pick(magnitude < 0x400, as_bits(i32(magnitude) * 0x1p-24f), normal));
}

INLINE u32 e4m3_to_f16(u32 bits) {
  const u32 magnitude = bits & 0x7f, sign = (bits & 0x80) << 8;
  const u32 subnormal = pick(magnitude, (as_bits(i32(magnitude) * 0x1p-9f) >> 13) - (112u << 10), 0u);
  return pick(magnitude == 0x7f, 0x7fffu, sign | pick(magnitude < 8, subnormal, (magnitude << 7) + (8u << 10)));
}

INLINE u32 e5m2_to_f16(u32 bits) { return (bits & 0xff) << 8; }

// Rounds to the nearest even number of a format. Anything above `highest`, a bit pattern, becomes that.
template <int EXPONENT, int MANTISSA> INLINE u32 narrow(float x, u32 highest) {
  constexpr int DROPPED = 23 - MANTISSA, BIAS = (1 << (EXPONENT - 1)) - 1;
  const u32 magnitude = as_bits(x) & ~SIGN_BIT, sign = as_bits(x) >> 31 << (EXPONENT + MANTISSA);
  const u32 rebased = magnitude - (u32(127 - BIAS) << 23);
  const u32 normal = (rebased + (1u << (DROPPED - 1)) - 1 + (rebased >> DROPPED & 1)) >> DROPPED;
  // The last place of this number is the format's smallest step, so adding it does the rounding.
  const u32 step_holder = u32(128 - BIAS + DROPPED) << 23;
  const u32 subnormal = as_bits(as_float(magnitude) + as_float(step_holder)) - step_holder;
  const u32 rounded = pick(magnitude < u32(128 - BIAS) << 23, subnormal, std::min(normal, highest));
  return pick(magnitude > EXPONENT_BITS, (1u << (EXPONENT + MANTISSA)) - 1, sign | rounded);
}

INLINE u32 to_f16(float x) { return narrow<5, 10>(x, 0x7c00); }
INLINE u32 to_e4m3(float x) { return narrow<4, 3>(x, 0x7e); }
INLINE u32 to_e5m2(float x) { return narrow<5, 2>(x, 0x7b); }
INLINE u32 to_bf16(float x) { return pick(x != x, 0x7fffu, (as_bits(x) + 0x7fff + (as_bits(x) >> 16 & 1)) >> 16); }

// The low (0) or high (1) half of each word.
INLINE Floats widen_half(const Words& words, int half, bool bfloat) {
  if (bfloat) return lanewise([&](int l) { return from_bf16(words[l] >> 16 * half); });
  return lanewise([&](int l) { return from_f16(words[l] >> 16 * half); });
}

INLINE Words narrow_to_half(const Floats& x, bool bfloat) {
  if (bfloat) return lanewise([&](int l) { return to_bf16(x[l]); });
  return lanewise([&](int l) { return to_f16(x[l]); });
}
