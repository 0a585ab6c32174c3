{# This cache format has e2m1 values with an e4m3 scale for each 16. Their products are exact in f16. docs/kernel.md lists
   what a format defines. #}
{% include "common/pairs.cuh" %}

{% include "ptx/bits.cuh" %}

// A stored value times its block's scale is this many times the operand that it widens to.
constexpr float WIDENING_LOSS = {{ 1 if arch.has_fp4_cvt else 2 ** 14 }};
{% include "attention/formats/scaled.cuh" %}

// A word of scales serves 64 elements. In a stage those words follow their tile, with gaps that spread them over the banks.
constexpr int WORD_ELEMENTS = 4 * BLOCK;
using ScaleWords = u32[TILE + (KEY_SIZE <= 128 ? 16 : 8)];
// The scale words of tokens that are 8 apart are neighbours, since a lane needs both.
INLINE u32 scale_word_of(u32 token) { return token & -16 | token % 8 * 2 | token / 8 % 2; }
static_assert(KEY_SIZE % WORD_ELEMENTS == 0 && VALUE_SIZE % WORD_ELEMENTS == 0, "scales are copied in words");

// Converts four e4m3 values to two pairs of f16.
INLINE uint2 widen_scales(u32 bytes) {
{% if arch.has_fp8_cvt %}
  return e4m3x4_to_f16(bytes);
{% else %}
  const u32 loss = pack2<f16>(256, 256);
  return {multiply<f16>(e4m3_to_small_f16<0, 1>(bytes), loss), multiply<f16>(e4m3_to_small_f16<2, 3>(bytes), loss)};
{% endif %}
}

// A word of eight values makes four pairs of f16: of neighbours, or of values that lie four apart.
{% if arch.has_fp4_cvt %}
INLINE uint4 widen_neighbours(u32 word) {
  uint4 x;
  asm("{ .reg .b8 a, b, c, d; mov.b32 {a, b, c, d}, %4; cvt.rn.f16x2.e2m1x2 %0, a; cvt.rn.f16x2.e2m1x2 %1, b;"
      " cvt.rn.f16x2.e2m1x2 %2, c; cvt.rn.f16x2.e2m1x2 %3, d; }" : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w) : "r"(word));
  return x;
}
INLINE uint4 widen_apart(u32 word) {
  const uint4 x = widen_neighbours(select_bits<0xf0f00f0f>(word, select_bits<0x0000ffff>(word >> 12, word << 12)));
  return {x.x, x.z, x.y, x.w};
}
{% else %}
// Each value first becomes the high byte of an f16, but for some stray bits.
constexpr u32 NOT_STRAY = 0x8e008e00;
INLINE u32 even_values(u32 word) { return select_bits<0x80808080>(word << 4, word << 1); }
INLINE u32 odd_values(u32 word) { return select_bits<0x80808080>(word, word >> 3); }

INLINE uint4 widen_neighbours(u32 word) {
  const auto pair = [&](int i) { return __byte_perm(even_values(word), odd_values(word), 0x4000 + 0x1010 * i) & NOT_STRAY; };
  return {pair(0), pair(1), pair(2), pair(3)};
}
INLINE uint4 widen_apart(u32 word) {
  const u32 even = even_values(word), odd = odd_values(word);
  return {even << 8 & NOT_STRAY, odd << 8 & NOT_STRAY, even & NOT_STRAY, odd & NOT_STRAY};
}
{% endif %}

INLINE uint4 times(uint4 x, u32 scales) {
  return {multiply<f16>(x.x, scales), multiply<f16>(x.y, scales), multiply<f16>(x.z, scales), multiply<f16>(x.w, scales)};
}
{% if tiling.widens_fragments %}

// A key may pair its elements in the cheaper way, since its queries are reordered to match.
INLINE uint4 widen_keys(u32 word) { return widen_{{ "neighbours" if arch.has_fp4_cvt else "apart" }}(word); }
INLINE u32 query_pair(const u32 (&pairs)[16], int word, int pair) {
  {% if arch.has_fp4_cvt %}
  return pairs[4 * word + pair];
  {% else %}
  return __byte_perm(pairs[4 * word + pair / 2], pairs[4 * word + pair / 2 + 2], pair % 2 ? 0x7632 : 0x5410);
  {% endif %}
}
{% endif %}
