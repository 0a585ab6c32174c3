{# Computes an exponential without the special function unit. #}
// Returns 2^x for x up to 127, with a relative error below 4e-6. It is 1 at 0, and 0 from −127 down. NaN stays NaN.
INLINE float2 exp2_by_polynomial(float2 x) {
  constexpr float ROUNDER = 0x1.8p23f + 127;  // A sum with it has the biased exponent of 2^round(x) in its lowest bits.
  x = {max_or_nan(x.x, -127), max_or_nan(x.y, -127)};
  const float2 rounded = add_pairs(x, both(ROUNDER));
  const float2 rest = add_pairs(x, multiply_add_pairs(rounded, both(-1), both(ROUNDER)));
  float2 y = multiply_add_pairs(both(0.009582853f), rest, both(0.055906426f));
  y = multiply_add_pairs(y, rest, both(0.24024099f));
  y = multiply_add_pairs(y, rest, both(0.6931242f));
  y = multiply_add_pairs(y, rest, both(1));
  return multiply_pairs(y, {__uint_as_float(__float_as_uint(rounded.x) << 23), __uint_as_float(__float_as_uint(rounded.y) << 23)});
}
