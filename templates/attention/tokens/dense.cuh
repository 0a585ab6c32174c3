{# In this token source, keys are whole arrays, with one length that the host knows. docs/kernel.md lists what a source
   defines. #}
struct Request {
  int index, first_query, queries, length;
  int live;
};

INLINE Request read_request(const Params& p, int index) { return {index, 0, p.max_queries, p.capacity, p.capacity > 0}; }
INLINE bool is_served(const Params&, const Request& r) { return r.live; }
INLINE int prefix_of(const Params& p, const Request& r) { return p.top_left ? 0 : r.length - r.queries; }

{% include "attention/item.cuh" %}

{% include "attention/tokens/pages.cuh" %}

{% include "attention/tokens/consecutive.cuh" %}

INLINE void find_tiles(const Params& p, Item& item, int first_query, int last_query) {
  const int prefix = prefix_of(p, item);
  item.high = item.open_high = item.length;
  if (p.causal) narrow_to_causal(p, item, prefix + first_query, prefix + last_query);
  item.tiles = tiles_between(item.low, item.high);
}

INLINE u32 find_invalid(const Params&, const Item&, Split) {
  sync_workers();
  return 0;
}

INLINE bool is_invalid_item(u32) { return false; }
