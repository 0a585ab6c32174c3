{# Widens 8-bit elements to f16. #}
// A stored value is this many times the operand that it widens to.
constexpr float WIDENING_LOSS = {{ 256 if shape.cache.element == "float8_e4m3" and not arch.has_fp8_cvt else 1 }};

// Converts four stored bytes exactly to two pairs of f16. Keys pair neighbours. Values are read transposed, and pair byte 0
// with byte 2.
{% if shape.cache.element == "float8_e4m3" and arch.has_fp8_cvt %}
INLINE uint2 widen_keys(u32 bytes) { return e4m3x4_to_f16(bytes); }
INLINE uint2 widen_values(u32 bytes) { return widen_keys(__byte_perm(bytes, 0, 0x3120)); }
{% else %}
template <int LOW, int HIGH> INLINE u32 widen_pair(u32 bytes) {
  {% if shape.cache.element == "int8" %}
  // Under the exponent of 1024 a byte counts in units, so x + 128 reads as x + 1152.
  u32 pair = __byte_perm(bytes ^ 0x80808080, 0x64, 0x4040 | HIGH << 8 | LOW);
  asm("sub.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x64806480));
  return pair;
  {% elif shape.cache.element == "float8_e5m2" %}
  return __byte_perm(bytes, 0, 0x0404 | HIGH << 12 | LOW << 4);
  {% else %}
  return e4m3_to_small_f16<LOW, HIGH>(bytes);
  {% endif %}
}
INLINE uint2 widen_keys(u32 bytes) { return {widen_pair<0, 1>(bytes), widen_pair<2, 3>(bytes)}; }
INLINE uint2 widen_values(u32 bytes) { return {widen_pair<0, 2>(bytes), widen_pair<1, 3>(bytes)}; }
{% endif %}
