{# Appends new tokens within a launch that attends, which saves decodes and drafts a launch. They never come back from the
   cache: each block that needs one puts it in its own tile. #}
{% if shape.append %}
{% include "attention/formats/%s.cuh" % ("nvfp4/storing" if shape.cache.block_size else "storing") %}

{% endif %}
INLINE bool has_new_tokens(const Params& p, const Item& item, const Tile& tile) {
  return is_appending(p) && min(tile.start + TILE, tile.high) > max(prefix_of(p, item), tile.low);
}
{% for name, side, size in [("keys", "k", "KEY_SIZE"), ("values", "v", "VALUE_SIZE")] %}

INLINE void append_{{ name }}(const Params& p, const Item& item, const Tile& tile, u8* {{ name }}) {
{% if tiling.appends %}
  const int prefix = prefix_of(p, item), first = max(max(tile.start, tile.low), prefix);
#pragma unroll 1
  for (u32 i = thread(); i < (min(tile.start + TILE, tile.high) - first) * ({{ size }} / 2); i += WORKERS) {
    const int token = first + i / ({{ size }} / 2), query = query_of_token(tile, token, prefix);
    const NewElement* from = p.{{ side }}_new + offset_of(p, p.{{ side }}_new_strides, item, query, kv_head(item));
    const NewPair pair = new_{{ name }}(p, item, query, position_of(p, item, query), from, i % ({{ size }} / 2));
    put_{{ name }}(pair, token - tile.start, {{ name }});

    const bool owner = u32(query * GQA_GROUP - item.first_row) < ROWS;  // The block with the token's first row stores it.
    const int page = page_of(p, sequence_of(p, item, query), token);
    if (owner && is_page(p, page)) store_{{ name }}(p, item, pair, page, token);
  }
{% endif %}
}
{% endfor %}
