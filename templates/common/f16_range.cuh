{# A power of two fits values of any size into float16, and loses no bit of the larger ones. #}
struct F16Range {
  float up, down;  // `up` brings the largest value just below 2^15, and `down` undoes that.

  // Takes the biased exponent that the largest value has in float32 or bfloat16.
  INLINE explicit F16Range(u32 largest_exponent) {
    const u32 exponent = max(largest_exponent, 15) - 14;
    up = __uint_as_float((254 - exponent) << 23), down = __uint_as_float(exponent << 23);
  }
};
