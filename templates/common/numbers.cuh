{# Defines the element types and their conversions. `types` lists the dtype names that the kernel uses. #}
// pack2 rounds two floats to nearest and puts the first in the low bits; 8-bit types saturate. unpack2 undoes it.
template <class T> INLINE u32 pack2(float low, float high);
template <class T> INLINE float2 unpack2(u32 pair);
using f32 = float;

struct f16 { u16 bits; };
template <> INLINE u32 pack2<f16>(float low, float high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
template <> INLINE float2 unpack2<f16>(u32 pair) {
  float2 x;
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
      : "=f"(x.x), "=f"(x.y) : "r"(pair));
  return x;
}
{% if "bfloat16" in types %}

struct bf16 { u16 bits; };
template <> INLINE u32 pack2<bf16>(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
template <> INLINE float2 unpack2<bf16>(u32 pair) {
  return make_float2(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000));
}
{% endif %}
{% if "float8_e4m3" in types or "float8_e5m2" in types %}
{% include "common/fp8.cuh" %}
{% endif %}
{% if "int8" in types %}

struct i8 { u8 bits; };
template <> INLINE u32 pack2<i8>(float low, float high) {
  const int a = max(-128, min(127, __float2int_rn(low))), b = max(-128, min(127, __float2int_rn(high)));
  return (a & 0xff) | (b & 0xff) << 8;
}
template <> INLINE float2 unpack2<i8>(u32 pair) { return make_float2((signed char)pair, (signed char)(pair >> 8)); }
{% endif %}

template <class T> INLINE float to_float(T x) { return unpack2<T>(x.bits).x; }
template <> INLINE float to_float(float x) { return x; }
template <class T> INLINE T from_float(float x) { return T{(decltype(T::bits))pack2<T>(x, 0.f)}; }
template <> INLINE float from_float(float x) { return x; }

[[maybe_unused]] constexpr float LARGEST_FLOAT = 0x1.fffffep127f, SMALLEST_NORMAL_FLOAT = 0x1p-126f;

// A scale that the host would refuse is bad data in an array. NaN carries that into everything that it scales.
INLINE float checked_scale(float scale) { return scale >= SMALLEST_NORMAL_FLOAT && scale <= LARGEST_FLOAT ? scale : NOT_A_NUMBER; }

// Returns the stored form of a real value. It is a true division, so that every kernel rounds a tie the same way.
INLINE float unscale(float real, float scale) { return __fdiv_rn(real, scale); }
{% if "e2m1" in types %}

{% include "common/fp4.cuh" %}
{% endif %}
