{# The token sources whose request is one sequence, with its tokens in order, share this file. #}
struct Tile {
  int start;      // This is the tile's first token.
  int low, high;  // Tokens outside these are not loaded.
};

INLINE Tile tile_of(const Item& item, int index) { return {(item.low & -TILE) + index * TILE, item.low, item.high}; }
INLINE bool is_open(const Item& item, const Tile& tile) {
  return tile.start >= item.open_low & tile.start + TILE <= item.open_high;
}

INLINE bool is_padding(const Params&, const Request& r, int) { return r.length == 0; }
INLINE bool has_query(const Item&, int) { return true; }
{% if not shape.tokens.grouped %}
INLINE int sequence_of(const Params&, const Item& item, int) { return item.index; }
INLINE int query_of_token(const Tile&, int token, int prefix) { return token - prefix; }
INLINE int position_in_order(const Params& p, const Item& item, int query) { return prefix_of(p, item) + query; }
{% endif %}
INLINE bool is_invalid_row(u32, const Item&, int) { return false; }

// Returns the end of the positions that causality, the look-ahead and the chunk leave to a query.
INLINE int visible_end(const Params& p, const Item& item, int position) {
{% if shape.lookahead %}
  if (p.lookahead) {
    const int end = position + 1 + min(p.lookahead, item.length - 1 - position);
    return !p.chunk ? end : position < 0 ? 0 : min(u32(end), position - position % p.chunk + p.chunk);
  }
{% endif %}
  return min(position + 1, item.length);
}

INLINE int2 visible_range(const Params& p, const Item& item, const Tile&, int query) {
  const int position = position_in_order(p, item, query);
  return { {{- "max(item.low, first_visible(p, position))" if shape.joins_prefixes else "first_visible(p, position)" }}, p.causal ? visible_end(p, item, position) : item.length};
}

// Queries may stand before or beyond the keys. Rows that see nothing still take one masked tile.
INLINE void narrow_to_causal(const Params& p, Item& item, int first_position, int last_position) {
  item.low = first_in_window(p, first_position), item.open_low = first_in_window(p, last_position);
  item.high = min(last_position + 1, item.length), item.open_high = min(first_position + 1, item.length);
  if (p.chunk{{ " | p.lookahead" if shape.lookahead }}) {  // The usual call takes one branch here, since every block's start waits for this.
    item.low = first_visible(p, first_position), item.open_low = first_visible(p, last_position);
    item.high = visible_end(p, item, last_position), item.open_high = visible_end(p, item, first_position);
  }
  item.low = min(item.low, item.length - 1), item.high = max(item.low + 1, item.high);
}

// These are the pages of a thread's tokens, which lie STEP apart.
template <int COUNT, int STEP> struct Pages : PageIds<COUNT> {
  using PageIds<COUNT>::id;
{% if shape.page_size %}
  const int* table;

  INLINE void aim(const Params& p, const Item& item, const Tile&, int, int) {
    table = settled(p.page_table + item.index * p.table_stride);
  }
  INLINE void look_up(int token, int high) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const u32 at = min(token + i * STEP, high - 1);
      id[i] = load_global(table + cached_or_first(at) / PAGE);
    }
  }
{% else %}
  static_assert(COUNT == 1, "a sequence is one page");

  INLINE void aim(const Params& p, const Item& item, const Tile&, int, int) { id[0] = page_of(p, item.index, 0); }
  INLINE void look_up(int, int) {}
{% endif %}
};
