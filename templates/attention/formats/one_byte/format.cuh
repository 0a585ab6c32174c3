{# This cache format has e4m3, e5m2 or int8 values, with a scale for each KV head. docs/kernel.md lists what a format
   defines. #}
{% include "attention/formats/one_byte/widening.cuh" %}
{% include "attention/formats/scaled.cuh" %}
{% if tiling.widens_tiles %}

INLINE uint4 widen_chunk(u32 early, u32 late) {
  const uint2 x = widen_keys(early), y = widen_keys(late);
  return {x.x, x.y, y.x, y.y};
}
{% else %}

// Returns the two of a query's 16 elements that go with the pair which a lane widens from its word of a key.
INLINE u32 query_pair(const u32 (&pairs)[8], int word, int pair) { return pairs[2 * word + pair]; }
{% endif %}
