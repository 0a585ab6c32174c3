{# Encodes and stores a pair of a new token's elements, in a format that encodes each element by itself. #}
struct NewPair {
  int2 columns;
  Stored stored[2];
};
{% for name, side, layout in [("keys", "k", "KeyTile"), ("values", "v", "ValueTile")] %}
  {% set rotates = side == "k" and shape.rope_style != "none" %}

INLINE NewPair new_{{ name }}(const Params& p, const Item& item, int query, int position, const NewElement* from, int pair) {
  const int2 columns = {{ "columns_of_pair(p, pair)" if rotates else "{2 * pair, 2 * pair + 1}" }};
  float2 x = {to_float(from[columns.x]), to_float(from[columns.y])};
  {% if rotates %}
  if (pair < p.rotary_pairs) x = rotate(x.x, x.y, rotation_of(p, item, query, position, pair));
  {% endif %}
  x = {{ name }}_as_stored(p, item, x);
  return {columns, {from_float<Stored>(x.x), from_float<Stored>(x.y)} };
}

INLINE void put_{{ name }}(const NewPair& pair, int row, u8* tile) {
  {% set held = "from_float<Held>(to_float(pair.stored[%d]))" if tiling.widens_tiles else "pair.stored[%d]" %}
  *reinterpret_cast<Held*>(tile + {{ layout }}::byte(row, pair.columns.x * sizeof(Held))) = {{ held % 0 }};
  *reinterpret_cast<Held*>(tile + {{ layout }}::byte(row, pair.columns.y * sizeof(Held))) = {{ held % 1 }};
}

INLINE void store_{{ name }}(const Params& p, const Item& item, const NewPair& pair, int page, int token) {
  // The store is volatile, since sequences that share a prompt may each store its tokens.
  volatile Stored* to = reinterpret_cast<Stored*>(p.{{ side }} + cache_offset(item, p.{{ side }}_strides, page, token));
  to[pair.columns.x].bits = pair.stored[0].bits;
  to[pair.columns.y].bits = pair.stored[1].bits;
}
{% endfor %}
