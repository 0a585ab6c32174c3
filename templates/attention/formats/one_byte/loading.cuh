{% if tiling.widens_tiles and tiling.multiplies_in_fp8 %}
// Keys stay narrow, so a token's lanes fill only half a panel at a time.
struct Fetch : RowFetch {
  INLINE void copy_keys(const Params& p, LoadPosition own, int stage) const {
    for_each_pass(p, k, p.k_strides, [&](int pass, const u8* from, bool live) {
      const u32 first = KeyTile::chunk(own.row + pass * AT_ONCE, own.part);
#pragma unroll
      for (int chunk = 0; chunk < KEY_PADDED / 16; chunk += LANES) {
        const u32 byte = 16 * (chunk + own.part), to = shared_address(keys_in(stage)) + KeyTile::moved(first, 0, chunk);
        if (byte < KEY_PADDED) copy_async<16>(to, from + 16 * chunk, live && byte < KEY_SIZE ? 16 : 0);
      }
    });
  }
};
{% else %}
using Fetch = RowFetch;
{% endif %}
{% if tiling.widens_tiles %}

{% include "attention/formats/in_place.cuh" %}

INLINE void widen_stage(LoadPosition own, int stage) {
  const auto widen = [](int, uint4 bytes) { return WidePart{widen_chunk(bytes.x, bytes.y), widen_chunk(bytes.z, bytes.w)}; };
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
  {% if not tiling.multiplies_in_fp8 %}
    widen_pass<KeyTile, KEY_BYTES, uint4>(own, pass, keys_in(stage), widen);
  {% endif %}
  {% if not shape.values_in_keys %}
    widen_pass<ValueTile, VALUE_PADDED, uint4>(own, pass, values_in(stage), widen);
  {% endif %}
  }
}
{% endif %}
