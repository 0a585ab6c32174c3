{# Adds the fp8 types to numbers.cuh. Chips before sm_89 have no instruction for these conversions. #}
{% if not arch.has_fp8_cvt %}

template <int MANTISSA, int BIAS, int LARGEST> INLINE u32 encode_fp8(float x) {
  const float size = fminf(fabsf(x), LARGEST);
  const u32 bits = __float_as_uint(size), dropped = 23 - MANTISSA;
  const u32 normal = ((bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped) - ((127 - BIAS) << MANTISSA);
  const u32 subnormal = __float2int_rn(size * (1 << (BIAS - 1 + MANTISSA)));
  const u32 code = size < 1.f / (1 << (BIAS - 1)) ? subnormal : normal;
  return x != x ? 0x7f : code | (__float_as_uint(x) >> 24 & 0x80);
}
{% endif %}
{% for name, mantissa, bias, largest in [("e4m3", 3, 7, 448), ("e5m2", 2, 15, 57344)] if "float8_" ~ name in types %}

struct {{ name }} { u8 bits; };
template <> INLINE u32 pack2<{{ name }}>(float low, float high) {
  {% if arch.has_fp8_cvt %}
  u16 pair;
  asm("cvt.rn.satfinite.{{ name }}x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
  {% else %}
  {% set encode = "encode_fp8<%d, %d, %d>" % (mantissa, bias, largest) %}
  return {{ encode }}(low) | {{ encode }}(high) << 8;
  {% endif %}
}
{% endfor %}
{% if "float8_e4m3" in types %}

{% if arch.has_fp8_cvt %}
INLINE u32 e4m3_to_f16(u16 pair) {
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  return halves;
}
INLINE uint2 e4m3x4_to_f16(u32 bytes) {
  uint2 x;
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(x.x), "=r"(x.y) : "r"(bytes));
  return x;
}
template <> INLINE float2 unpack2<e4m3>(u32 pair) { return unpack2<f16>(e4m3_to_f16(pair)); }
{% else %}
// Converts the e4m3 values in bytes LOW and HIGH to two f16 values that are 256 times too small.
template <int LOW, int HIGH> INLINE u32 e4m3_to_small_f16(u32 bytes) {
  // Only a NaN carries into its byte's top bit, which becomes the exponent's. Both pairs of a word share this step.
  u32 pair, marked = (bytes & 0x7f7f7f7f) + 0x01010101;
  asm("lop3.b32 %0, %0, %1, 0x80808080, 0xe4;" : "+r"(marked) : "r"(bytes));  // The other bits are restored.
  // Above each marked byte goes one that is filled with its sign.
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(pair) : "r"(marked), "r"(bytes), "n"(0xc0c0 | HIGH * 0x1100 | LOW * 0x11));
  return pair << 7 & 0xff80ff80;
}
template <> INLINE float2 unpack2<e4m3>(u32 pair) {
  const float2 x = unpack2<f16>(e4m3_to_small_f16<0, 1>(pair));
  return make_float2(256.f * x.x, 256.f * x.y);
}
{% endif %}
{% endif %}
{% if "float8_e5m2" in types %}
template <> INLINE float2 unpack2<e5m2>(u32 pair) { return unpack2<f16>(__byte_perm(pair, 0, 0x1404)); }
{% endif %}
