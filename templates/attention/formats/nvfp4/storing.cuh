{# Encodes and stores a new token. Neighbouring lanes take the bytes of a block, and agree on its scale. #}
{% from "common/rotated_element.cuh" import rotated_element %}
{% if shape.rope_style != "none" %}
{{ rotated_element(shape.rope_style) }}
{% endif %}
struct NewPair {
  u32 number, byte, scale;
  INLINE bool leads_block() const { return number % (BLOCK / 2) == 0; }
};

INLINE NewPair encode_pair(u32 number, float2 x, float cache_scale) {
  float largest = max_or_nan(fabsf(x.x), fabsf(x.y));
#pragma unroll
  for (int step = 1; step < BLOCK / 2; step *= 2) largest = max_or_nan(largest, __shfl_xor_sync(ALL_LANES, largest, step));
  const BlockCode block(largest, cache_scale);
  return {number, block.encode(x.x, x.y), block.scale.bits};
}
{% for name, side, layout in [("key", "k", "KeyTile"), ("value", "v", "ValueTile")] %}

INLINE NewPair new_{{ name }}s(const Params& p, const Item& item, int query, int position, const NewElement* from, int number) {
  const auto element = [&](int column) {
  {% if side == "k" and shape.rope_style != "none" %}
    return rotated_element(from, column, p.rotary_pairs, [&](int pair) { return rotation_of(p, item, query, position, pair); });
  {% else %}
    return to_float(from[column]);
  {% endif %}
  };
  return encode_pair(number, {element(2 * number), element(2 * number + 1)}, {{ name }}_scale(p, item));
}

INLINE void put_{{ name }}s(const NewPair& pair, int row, u8* tile) {
  {% if tiling.widens_tiles %}
  const u32 wide = multiply<f16>(widen_neighbours(pair.byte).x, widen_scales(0x0101 * pair.scale).x);
  *reinterpret_cast<u32*>(tile + {{ layout }}::byte(row, 4 * pair.number)) = wide;
  {% else %}
  tile[{{ layout }}::byte(row, pair.number)] = pair.byte;
  const u32 block = pair.number / (BLOCK / 2);
  if (pair.leads_block()) tile[{{ layout }}::BYTES + block / 4 * sizeof(ScaleWords) + 4 * scale_word_of(row) + block % 4] = pair.scale;
  {% endif %}
}

INLINE void store_{{ name }}s(const Params& p, const Item& item, const NewPair& pair, int page, int token) {
  volatile u8 *bytes = p.{{ side }}, *scales = p.{{ side }}_blocks;  // Sequences that share a prompt may each store its tokens.
  bytes[cache_offset(item, p.{{ side }}_strides, page, token) + pair.number] = pair.byte;
  if (pair.leads_block())
    scales[cache_offset(item, p.{{ side }}_block_strides, page, token) + pair.number / (BLOCK / 2)] = pair.scale;
}
{% endfor %}
