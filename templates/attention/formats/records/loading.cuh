{# A record that stays narrow has its rotary part as one more panel, and its scales behind the tile. #}
{% if tiling.widens_tiles %}
{% include "attention/formats/records/in_place.cuh" %}
{% else %}
struct Fetch : RowFetch {
  INLINE void copy_keys(const Params& p, LoadPosition own, int stage) const {
    for_each_pass(p, k, p.k_strides, [&](int pass, const u8* from, bool live) {
      const u32 keys = shared_address(keys_in(stage)), to = keys + own.chunk<KeyTile>(pass), size = live ? 16 : 0;
      copy_row<KeyTile, LATENT_SIZE, LATENT_SIZE>(own, to, from, live);
      if (own.part == 0) copy_async<16, KeyTile::BYTES, SCALES_AT>(keys + 16 * (own.row + pass * AT_ONCE), from, size);
  {% if shape.key_size > 512 %}
      copy_async<16, LATENT_SIZE / PANEL_WIDTH * KeyTile::PANEL_BYTES, ROTARY_AT>(to, from, size);
  {% endif %}
    });
  }
};
{% endif %}
