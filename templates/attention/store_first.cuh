{# A launch of the same kernel only stores the new tokens, before the launches that attend. Needs append.cuh. #}
{% if shape.stores_first %}
INLINE bool is_storing_launch(const Params& p) { return p.tokens_to_store; }

// A whole warp calls this. It gives the valid request that a token of q belongs to, or one without queries.
INLINE Request request_of_token(const Params& p, int valid, u32 token) {
  if (!p.offsets) return read_request(p, token / p.max_queries);
  if (!valid || token < offset_at(p, 0) || token >= offset_at(p, valid)) return {};
  return read_request(p, request_of_row(p, valid, token));
}

// A whole warp calls this. All loads come before the first store, so the token takes one round trip.
INLINE void store_token(const Params& p, const Item& item, int query) {
  constexpr int KEY_TURNS = (KEY_SIZE / 2 + 31) / 32, VALUE_TURNS = (VALUE_SIZE / 2 + 31) / 32;
  const int token = prefix_of(p, item) + query, page = page_of(p, item.index, token);
  const int position = {{ "prefix_of(p, item) + count_depth(p, item, query)" if shape.draft_mask else "token" }};
{% set sides = [("keys", "k", "KEY"), ("values", "v", "VALUE")] %}
{% for name, side, size in sides %}
  NewPair {{ name }}[{{ size }}_TURNS];
#pragma unroll
  for (int turn = 0; turn < {{ size }}_TURNS; ++turn) {
    const NewElement* from = p.{{ side }}_new + offset_of(p, p.{{ side }}_new_strides, item, query, kv_head(item));
    {{ name }}[turn] = new_{{ name }}(p, item, query, position, from, min(32 * turn + lane(), {{ size }}_SIZE / 2 - 1));
  }
{% endfor %}
  if (!is_page(p, page)) return;
{% for name, side, size in sides %}
#pragma unroll
  for (int turn = 0; turn < {{ size }}_TURNS; ++turn)
    if (32 * turn + lane() < {{ size }}_SIZE / 2) store_{{ name }}(p, item, {{ name }}[turn], page, token);
{% endfor %}
}

// The grid is (KV heads, any number), and a warp takes one head of a token at a time.
INLINE void store_new_tokens(const Params& p) {
  constexpr u32 BLOCK_WARPS = THREADS / 32;
  const int valid = p.offsets ? count_valid_requests(p) : p.requests;
  count_rising_offsets(p);
#pragma unroll 1
  for (u32 token = blockIdx.y * BLOCK_WARPS + warp(); token < p.tokens_to_store; token += gridDim.y * BLOCK_WARPS) {
    Item item = {request_of_token(p, valid, token)};
    item.head = blockIdx.x;
    if (item.live) store_token(p, item, token - (p.offsets ? item.first_query : item.index * p.max_queries));
  }
}
{% else %}
INLINE bool is_storing_launch(const Params&) { return false; }
INLINE void store_new_tokens(const Params&) {}
{% endif %}
