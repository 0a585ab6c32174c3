{# Finds a token's slot in the cache. A contiguous cache has one page for each sequence. #}
{% if shape.page_size %}
constexpr u32 PAGE = {{ shape.page_size }};
static_assert(PAGE % {{ shape.page_run }} == 0 && ({{ shape.page_run }} == PAGE || PAGE % 16 == 0), "a run of tokens that is looked up once must not cross a page");

INLINE int page_of(const Params& p, int sequence, int token) { return p.page_table[sequence * p.table_stride + token / PAGE]; }
INLINE u32 token_in_page(int token) { return token % PAGE; }
{% elif shape.packed_keys %}
// Every token starts a page, which reaches to the end of the keys.
{% if shape.tokens.in_order %}
INLINE int page_of(const Params& p, int sequence, int) { return p.kv_offsets[sequence]; }  // A live request has room.
{% else %}
INLINE int page_of(const Params& p, int sequence, int token) { return token < room_of(p, sequence) ? p.kv_offsets[sequence] : -1; }
{% endif %}
INLINE u32 token_in_page(int token) { return token; }
{% else %}
INLINE int page_of(const Params&, int sequence, int) { return sequence; }
INLINE u32 token_in_page(int token) { return token; }
{% endif %}

{% include "attention/tokens/cache.cuh" %}

// This holds the pages of a thread's tokens, once they are looked up.
template <int COUNT> struct PageIds {
  u32 id[COUNT];
  INLINE u32 page(int i) const { return id[i]; }
  INLINE u32 row(int, int token) const { return token_in_page(token); }
};

{% if shape.page_size %}
// Returns the table's entries that a split checks, of those for the tokens from `low` to `high`.
INLINE int2 checked_entries(const Item& item, Split split, int low, int high) {
  {% if shape.has_table_rows and not tiling.tiled %}
  // The item's tiles cover these tokens, so each split takes the entries that it loads anyway.
  const int from = max(low, (low & -TILE) + split.begin * TILE), to = min(high, (low & -TILE) + split.end * TILE);
  return {int(from / PAGE), int((to - 1) / PAGE + 1)};
  {% else %}
  return part_of_split(item, split, low / PAGE, (high - 1) / PAGE + 1);
  {% endif %}
}

{% endif %}
// Loads turn a bad page into zeros, and this function reports it. Each thread tests its part of the split's pages.
template <int SEQUENCES>  // A request has this many sequences, and this tests the first.
INLINE bool has_bad_page(const Params& p, const Item& item, Split split, int low, int high) {
{% if shape.page_size %}
  const int2 entries = checked_entries(item, split, low, high);
  return any_between(entries.x, entries.y, [&](int entry) { return !is_page(p, page_of(p, item.index * SEQUENCES, entry * PAGE)); });
{% elif shape.packed_keys %}
  return high > room_of(p, item.index * SEQUENCES);
{% else %}
  return false;
{% endif %}
}
