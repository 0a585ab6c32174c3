{# Defines NumPy's operations for a variant. None becomes a function call, which would make ptxas serialise wgmma. #}
template <class T> INLINE T absolute_of(T x) { return x < 0 ? T(-u64(x)) : x; }
template <class T> INLINE T minimum_of(T x, T y) { return min(x, y); }
template <class T> INLINE T maximum_of(T x, T y) { return max(x, y); }
INLINE float absolute_of(float x) { return fabsf(x); }
INLINE float minimum_of(float x, float y) { return min_or_nan(x, y); }
INLINE float maximum_of(float x, float y) { return max_or_nan(x, y); }
INLINE float exp_of(float x) { return exp2_fast(x * LOG2_E); }
INLINE float log_of(float x) { return log2_fast(x) * LN_2; }
INLINE float sqrt_of(float x) { return sqrt_fast(x); }
INLINE float tanh_of(float x) { return tanhf(x); }
INLINE float erf_of(float x) { return erff(x); }

// The fast sine and cosine are accurate within ±π.
INLINE float within_half_a_turn(float x) { return fmaf(-rintf(x * 0.159154943f), 6.28318531f, x); }
INLINE float sin_of(float x) { return __sinf(within_half_a_turn(x)); }
INLINE float cos_of(float x) { return __cosf(within_half_a_turn(x)); }

// A count that is negative or above 63 shifts every bit out.
template <class T> INLINE T left_shift_of(T x, T y) { return u64(y) < 64 ? T(u64(x) << y) : 0; }
template <class T> INLINE T right_shift_of(T x, T y) { return x >> (u64(y) < 8 * sizeof(T) ? y : 8 * sizeof(T) - 1); }

template <class T, class Term> INLINE T sum_of(int count, Term term) {
  T total = 0;
#pragma unroll 1
  for (int i = 0; i < count; ++i) total += term(i);
  return total;
}

// One step of refinement makes an exact quotient exact.
INLINE float divide_of(float x, float y) {
  const float rough = quotient_fast(x, y), fine = rough + quotient_fast(fmaf(-rough, y, x), y);
  return fine == fine ? fine : rough;
}

// As in Python, the quotient is rounded down, and the remainder has the divisor's sign.
template <class T> struct QuotientAndRemainder {
  T quotient, remainder;
};

template <class T> INLINE QuotientAndRemainder<T> rounded_down(T quotient, T remainder, T y) {
  const bool over = remainder != 0 && (remainder < 0) != (y < 0);
  return {quotient - over, over ? remainder + y : remainder};
}

INLINE QuotientAndRemainder<int> divided(int x, int y) {
  if (y == 0 || y == -1) return {y ? int(-u32(x)) : 0, 0};
  return rounded_down(x / y, x % y, y);
}

INLINE QuotientAndRemainder<i64> divided(i64 x, i64 y) {
  if (y == 0) return {};
  u64 bits = absolute_of(x), rest = 0;
  const u64 by = absolute_of(y);
  if ((bits | by) >> 32 == 0) rest = u32(bits) % u32(by), bits = u32(bits) / u32(by);
  else {
#pragma unroll 1
    for (int i = 0; i < 64; ++i) {
      rest = rest << 1 | bits >> 63, bits <<= 1;
      if (rest >= by) rest -= by, bits |= 1;
    }
  }
  return rounded_down<i64>((x < 0) != (y < 0) ? -bits : bits, x < 0 ? -rest : rest, y);
}

INLINE QuotientAndRemainder<float> divided(float x, float y) {
  if (y == 0) return {quotient_fast(x, y), NOT_A_NUMBER};
  const float quotient = truncf(divide_of(x, y)), remainder = quotient == 0 ? x : fmaf(-quotient, y, x);
  return rounded_down(remainder == remainder ? quotient : remainder, remainder, y);
}

template <class T> INLINE T floor_divide_of(T x, T y) { return divided(x, y).quotient; }
template <class T> INLINE T remainder_of(T x, T y) { return divided(x, y).remainder; }

template <class T> INLINE T power_of(T base, T exponent) {
  u64 result = 1, square = base;
#pragma unroll 1
  for (; exponent > 0; exponent >>= 1, square *= square) result *= exponent & 1 ? square : 1;
  return result;
}

INLINE float power_of(float base, float exponent) {
  if (exponent == 0 || base == 1) return 1;
  const float size = exp2_fast(exponent * log2_fast(fabsf(base))), half = 0.5f * exponent;
  if (!(base < 0)) return size;
  return exponent != truncf(exponent) ? NOT_A_NUMBER : half == truncf(half) ? size : -size;
}
