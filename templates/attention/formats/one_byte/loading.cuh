using Fetch = RowFetch;
{% if tiling.widens_tiles %}

{% include "attention/formats/in_place.cuh" %}

INLINE WidePart widen_part(uint4 bytes) {
  const uint2 x = widen_keys(bytes.x), y = widen_keys(bytes.y), z = widen_keys(bytes.z), w = widen_keys(bytes.w);
  return { {x.x, x.y, y.x, y.y}, {z.x, z.y, w.x, w.y} };
}

INLINE void widen_stage(LoadPosition own, int stage) {
  const auto widen = [](int, uint4 bytes) { return widen_part(bytes); };
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    widen_pass<KeyTile, KEY_BYTES, uint4>(own, pass, keys_in(stage), widen);
  {% if not shape.values_in_keys %}
    widen_pass<ValueTile, VALUE_PADDED, uint4>(own, pass, values_in(stage), widen);
  {% endif %}
  }
}
{% endif %}
