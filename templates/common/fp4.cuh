{# NVFP4 has e2m1 values, two to a byte, in blocks that share an e4m3 scale. Needs fp8.cuh. #}
constexpr int BLOCK = 16;

struct e2m1x2 { u8 bits; };
template <> INLINE u32 pack2<e2m1x2>(float low, float high) {
{% if arch.has_fp4_cvt %}
  u32 pair;
  asm("{ .reg .b8 byte; cvt.rn.satfinite.e2m1x2.f32 byte, %1, %2; cvt.u32.u8 %0, byte; }" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
{% else %}
  // Adding 2^22 times a binade's first number rounds to its steps, and leaves their count in the low bits.
  const auto encode = [](float x) {
    const float size = fminf(fabsf(x), 6);
    const u32 binade = __float_as_uint(fmaxf(size, 1)) >> 23, steps = __float_as_uint(size + __uint_as_float(binade + 22 << 23));
    return (steps + 2 * (binade - 127) & 7) | __float_as_uint(x) >> 28 & 8;
  };
  return encode(low) | encode(high) << 4;
{% endif %}
}

// This encodes a block, given its largest magnitude, or NaN if it has one.
struct BlockCode {
  e4m3 scale;
  float unit;  // A stored 1 has this real value.

  INLINE BlockCode(float largest, float cache_scale)
      : scale(from_float<e4m3>(unscale(largest, 6 * cache_scale))), unit(to_float(scale) * cache_scale) {}
  INLINE u32 encode(float low, float high) const { return unit ? pack2<e2m1x2>(unscale(low, unit), unscale(high, unit)) : 0; }
};
