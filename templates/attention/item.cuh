{# An item is one row tile of a request, with the tiles of tokens that its rows can see. Needs a source's Request. #}
constexpr u32 ITEM_COST = {{ tiling.item_cost }};  // Loading the queries and storing the results takes as long as this many tiles.

// parts_of divides and rounds up, in a fraction of an integer division's time. From EXACT_PARTS on, it may give a little more.
constexpr u32 EXACT_PARTS = 1 << 18;
INLINE u32 parts_of(u32 all, u32 each) { return __float2uint_ru((all - 0.5f) * (reciprocal_fast(each) * (1 + 0x1p-20f))); }

struct Item : Request {
  int first_row, head;
  int low, high;            // Some row sees each of these tokens.
  int open_low, open_high;  // Every row sees these tokens.
  int tiles;                // It is 0 where there is nothing to attend to.
};

// A split, as in split-KV, is a run of an item's tiles with a softmax of its own.
struct Split {
  int begin, end, index;
};

{% if not shape.tokens.grouped %}
// Returns where a query head's data lies in an array whose strides step over requests, queries and heads.
INLINE i64 offset_of(const Params&, const i64 (&strides)[3], const Request& r, int query, int head) {
  return r.index * strides[0] + (r.first_query + query) * strides[1] + head * strides[2];
}

{% endif %}
INLINE int kv_head(const Item& item) { return {{ "item.head" if tiling.tiled else "blockIdx.x" }}; }
INLINE int rows_of(const Item& item) { return min(ROWS, item.queries * GQA_GROUP - item.first_row); }
// A row beyond the item's last counts as one of the last query's, so that its addresses are valid.
INLINE int query_of(const Item& item, int row) { return min(int(u32(item.first_row + row) / GQA_GROUP), item.queries - 1); }
INLINE int head_of(const Item& item, int row) { return kv_head(item) * GQA_GROUP + u32(item.first_row + row) % GQA_GROUP; }
INLINE i64 row_offset(const Params& p, const i64 (&strides)[3], const Item& item, int row) {
  return offset_of(p, strides, item, query_of(item, row), head_of(item, row));
}

INLINE int tiles_between(int low, int high) { return high > low ? u32(high - 1) / TILE - u32(low) / TILE + 1 : 0; }

// These two return the first position that a query sees: within its window, and within its chunk too.
INLINE int first_in_window(const Params& p, int position) { return max(max(position, 0) - p.window + 1, 0); }
INLINE int first_visible(const Params& p, int position) {
  if (!p.chunk) return first_in_window(p, position);
  return max(first_in_window(p, position), position - int(u32(max(position, 0)) % unhoisted(p.chunk)));
}
