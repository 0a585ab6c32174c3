// Floating-point arithmetic and conversions.
#pragma once
#include <cfenv>

#include "integers.h"

// For the few instructions that do not round to nearest. `volatile` keeps the arithmetic between the two switches.
template <class Value> Floats with_directed_rounding(const Issue& x, Value value) {
  Floats result;
  fesetround(x.has(_RZ_) ? FE_TOWARDZERO : x.has(_RM_) ? FE_DOWNWARD : FE_UPWARD);
  for (volatile int l = 0; l < WARP_SIZE; l = l + 1) {
    volatile float rounded = value(l);
    result[l] = rounded;
  }
  fesetround(FE_TONEAREST);
  return result;
}

template <class Value> INLINE void write_rounded(Issue& x, Value value) {
  const Floats result = x.has(_RZ_) || x.has(_RM_) || x.has(_RP_) ? with_directed_rounding(x, value) : lanewise(value);
  x.write(0, x.has(_SAT_) ? lanewise([&](int l) { return pick(result[l] > 0, std::min(result[l], 1.f), 0.f); }) : result);
}

inline void add_floats(Issue& x) {
  const Floats a = x.real(1), b = x.real(2);
  write_rounded(x, [&](int l) { return a[l] + b[l]; });
}

inline void multiply_floats(Issue& x) {
  const Floats a = x.real(1), b = x.real(2);
  write_rounded(x, [&](int l) { return a[l] * b[l]; });
}

inline void multiply_add_floats(Issue& x) {
  const Floats a = x.real(1), b = x.real(2), c = x.real(3);
  write_rounded(x, [&](int l) { return std::fma(a[l], b[l], c[l]); });
}

template <class Reals> INLINE void compare_reals(Issue& x, const Reals& a, const Reals& b) {
  write_comparison(x, lanes_where([&](int l) { return a[l] < b[l]; }), lanes_where([&](int l) { return a[l] == b[l]; }),
                   lanes_where([&](int l) { return (a[l] != a[l]) | (b[l] != b[l]); }));
}

inline void compare_floats(Issue& x) { compare_reals(x, x.real(2), x.real(3)); }

inline void select_float(Issue& x) {
  const Floats a = x.real(1), b = x.real(2);
  const Mask first = x.predicate(3);
  x.write(0, lanewise([&](int l) { return as_bits(pick(has_lane(first, l), a[l], b[l])); }));
}

inline void extreme_of_floats(Issue& x) {
  const Floats a = x.real(1), b = x.real(2);
  const Mask wants_least = x.predicate(3);
  const bool keeps_nan = x.has(_NAN_);
  const auto rank = [](float value) { return i32(as_bits(value) ^ u32(i32(as_bits(value)) >> 31) >> 1); };  // −0 is below +0
  x.write(0, lanewise([&](int l) {
    const float ordinary = pick(u32(rank(a[l]) < rank(b[l])) == has_lane(wants_least, l), a[l], b[l]);
    return pick(a[l] != a[l], pick(keeps_nan, a[l], b[l]), pick(b[l] != b[l], pick(keeps_nan, b[l], a[l]), ordinary));
  }));
}

// Whether a division needs its careful path, which is right for any operands.
inline void check_division(Issue& x) {
  const Floats a = x.real(1), b = x.real(2);
  const auto is_moderate = [](float value) { return std::abs(value) > 0x1p-60f && std::abs(value) < 0x1p60f; };
  x.write_predicate(0, lanes_where([&](int l) { return !is_moderate(a[l]) || !is_moderate(b[l]); }));
}

// The library's own is not vectorised, and a softmax takes one for each score.
INLINE float power_of_two(float x) {
  const float held = pick(x > -127, std::min(x, 128.f), -127.f), whole = (held + 0x1.8p23f) - 0x1.8p23f;
  const float t = (held - whole) * float(M_LN2);
  const float series = 1 + t * (1 + t * (1 / 2.f + t * (1 / 6.f + t * (1 / 24.f + t * (1 / 120.f + t * (1 / 720.f + t / 5040.f))))));
  return pick(x != x, x, pick(x < -126, 0.f, as_float(as_bits(series) + (u32(i32(whole)) << 23))));
}

inline void special_function(Issue& x) {
  const Floats given = x.real(1), a = lanewise([&](int l) { return as_float(flush_subnormal(as_bits(given[l]))); });
  if (x.has(_EX2_)) return x.write(0, lanewise([&](int l) { return power_of_two(a[l]); }));
  x.write(0, lanewise([&](int l) {
    const float value = x.has(_RCP_)    ? 1 / a[l]
                        : x.has(_LG2_)  ? std::log2(a[l])
                        : x.has(_TANH_) ? std::tanh(a[l])
                        : x.has(_SQRT_) ? std::sqrt(a[l])
                        : x.has(_RSQ_)  ? 1 / std::sqrt(double(a[l]))
                        : x.has(_SIN_)  ? std::sin(2 * M_PI * a[l])  // the argument is in turns
                                        : std::cos(2 * M_PI * a[l]);
    return as_float(flush_subnormal(as_bits(value)));
  }));
}

INLINE Floats whole_numbers(const Issue& x) {
  const Floats a = x.real(1);
  return lanewise([&](int l) {
    return x.has(_CEIL_) ? std::ceil(a[l]) : x.has(_FLOOR_) ? std::floor(a[l]) : x.has(_TRUNC_) ? std::trunc(a[l]) : std::rint(a[l]);
  });
}

inline void round_float(Issue& x) { x.write(0, whole_numbers(x)); }

INLINE bool is_unsigned(const Issue& x) { return x.has(_U8_) || x.has(_U16_) || x.has(_U32_) || x.has(_U64_); }

inline void float_to_integer(Issue& x) {
  const Floats a = whole_numbers(x);
  const long double range = std::ldexp(1.0L, 8 * x.instruction.bytes), lowest = is_unsigned(x) ? 0 : -range / 2;
  const auto value = lanewise([&](int l) {
    const long double held = a[l] != a[l] ? 0 : std::clamp<long double>(a[l], lowest, lowest + range - 1);
    return held < 0 ? u64(i64(held)) : u64(held);
  });
  x.write(0, lanewise([&](int l) { return u32(value[l]); }));
  if (x.instruction.bytes == 8) x.write(0, lanewise([&](int l) { return u32(value[l] >> 32); }), 1);
}

inline void integer_to_float(Issue& x) {
  const u32 bits = 8 * x.instruction.bytes, skipped = std::max(x.operands[1].part - 1, 0) * (x.operands[1].wide ? 16 : 8);
  const Words low = x.bits(1), high = bits == 64 ? x.bits(1, 1) : Words{};
  const bool has_sign = !is_unsigned(x);
  const auto value = [&](int l) {
    const u64 at_top = (low[l] | u64(high[l]) << 32) >> skipped << (64 - bits);
    return has_sign ? float(i64(at_top) >> (64 - bits)) : float(at_top >> (64 - bits));
  };
  if (x.has(_BF16_) || x.has(_F16_)) x.write(0, narrow_to_half(lanewise(value), x.has(_BF16_)));
  else write_rounded(x, value);
}

inline void convert_pair(Issue& x) {
  if (x.has(_UNPACK_B_)) {
    const Words a = x.bits(1);
    const int skipped = x.operands[1].part == 2 ? 16 : 0;
    if (x.has(_E4M3_)) x.write(0, lanewise([&](int l) { return e4m3_to_f16(a[l] >> skipped) | e4m3_to_f16(a[l] >> skipped >> 8) << 16; }));
    else x.write(0, lanewise([&](int l) { return e5m2_to_f16(a[l] >> skipped) | e5m2_to_f16(a[l] >> skipped >> 8) << 16; }));
    return;
  }
  const Floats a = x.real(1), b = x.real(2);
  if (x.has(_E4M3_) || x.has(_E5M2_)) {
    const Words rest = x.bits(3);
    const auto byte = [&](float value) { return x.has(_E4M3_) ? to_e4m3(value) : to_e5m2(value); };
    return x.write(0, lanewise([&](int l) { return rest[l] << 16 | byte(a[l]) << 8 | byte(b[l]); }));
  }
  if (x.has(_RZ_)) return x.write(0, lanewise([&](int l) { return (as_bits(a[l]) & 0xffff0000) | as_bits(b[l]) >> 16; }));
  const Words high = narrow_to_half(a, x.has(_BF16_)), low = narrow_to_half(b, x.has(_BF16_));
  x.write(0, lanewise([&](int l) { return high[l] << 16 | low[l]; }));
}

// Arithmetic on pairs of 16-bit numbers. `value` takes the operands' halves as floats.
template <int SOURCES, class Value> INLINE void on_halves(Issue& x, Value value) {
  const bool bfloat = x.has(_BF16_V2_);
  Words results[2];
  for (int half : {0, 1}) {
    Floats sources[3];
    for (int i = 0; i < SOURCES; ++i) {
      const int part = x.operands[1 + i].part;
      sources[i] = x.signed_as(1 + i, bit_cast<Words>(widen_half(x.bits(1 + i), part ? part - 1 : half, bfloat)));
    }
    const Floats result = lanewise([&](int l) { return value(sources, l); });
    if (x.has(_F32_)) return x.write(0, result);
    results[half] = narrow_to_half(result, bfloat);
  }
  x.write(0, lanewise([&](int l) { return results[1][l] << 16 | results[0][l]; }));
}

inline void add_halves(Issue& x) { on_halves<2>(x, [](const Floats* s, int l) { return s[0][l] + s[1][l]; }); }
inline void multiply_halves(Issue& x) { on_halves<2>(x, [](const Floats* s, int l) { return s[0][l] * s[1][l]; }); }
inline void multiply_add_halves(Issue& x) {
  on_halves<3>(x, [](const Floats* s, int l) { return std::fma(s[0][l], s[1][l], s[2][l]); });
}
