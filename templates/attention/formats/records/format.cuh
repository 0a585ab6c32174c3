{# This cache format is DeepSeek's fp8 record. docs/kernel.md lists what a format defines. #}
{% include "attention/formats/plain/format.cuh" %}

{% include "common/records.cuh" %}
static_assert(KEY_SIZE == LATENT_SIZE || KEY_SIZE == LATENT_SIZE + ROTARY_SIZE, "a key is a record, or its latent");
{% if shape.key_size > 512 and (tiling.widens_fragments or shape.cache.operand != "bfloat16") %}

// Takes two elements of the rotary part.
INLINE u32 rotary_operand(u32 pair) { return {{ "pair" if shape.cache.operand == "bfloat16" else "pack2<f16>(unpack2<bf16>(pair).x, unpack2<bf16>(pair).y)" }}; }
{% endif %}
{% if tiling.widens_fragments %}

{% include "attention/formats/one_byte/widening.cuh" %}
{% else %}
{% include "common/pairs.cuh" %}

{% include "ptx/bits.cuh" %}
{% if shape.cache.operand == "bfloat16" %}

// Moving an e4m3's bits into a bfloat16 makes it 2^120 too small, which the scale puts right. No conversion is as quick.
constexpr float SHORTFALL = 0x1p120f;
// Returns the factor that a widened group still lacks, where its scale is too large to include it.
INLINE float shortfall_of(float scale) { return fabsf(scale) < 128 ? 1 : SHORTFALL; }

// Returns the scale as the sum of two bfloat16 values, so that each product is rounded once.
INLINE u32 prepare_scale(float scale) {
  const float whole = fabsf(scale) < 128 ? scale * SHORTFALL : scale;
  return pack2<bf16>(whole, whole - to_float(from_float<bf16>(whole)));
}

INLINE void widen_latents(u32 (&wide)[8], uint4 bytes, u32 scale) {
  const u32 words[4] = {bytes.x, bytes.y, bytes.z, bytes.w};
  u32 carries = 0;  // The code of NaN carries. It would otherwise read as 480.
#pragma unroll
  for (int i = 0; i < 4; ++i) carries |= (words[i] & 0x7f7f7f7f) + 0x01010101;
  const u32 most = __byte_perm(scale, 0, 0x1010), rest = carries & 0x80808080 ? 0x7fff7fff : __byte_perm(scale, 0, 0x3232);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const u32 x = (i % 2 ? permute<0xb3a2>(words[i / 2]) : permute<0x9180>(words[i / 2])) << 4 & 0x87f087f0;
    wide[i] = multiply_add<bf16>(x, most, multiply<bf16>(x, rest));
  }
}
{% else %}

INLINE u32 prepare_scale(float scale) { return __float_as_uint(scale); }

// This multiplies in float32, since float16 cannot hold every scale.
INLINE void widen_latents(u32 (&wide)[8], uint4 bytes, u32 scale) {
  const u32 words[4] = {bytes.x, bytes.y, bytes.z, bytes.w};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float2 x = unpack2<e4m3>(words[i / 2] >> i % 2 * 16);
    wide[i] = pack2<f16>(x.x * __uint_as_float(scale), x.y * __uint_as_float(scale));
  }
}
{% endif %}
{% endif %}
