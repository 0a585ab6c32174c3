{# In this token source, a request is a group of sequences, its queries are theirs, and its tokens are the prefix that they
   share. docs/kernel.md lists what a source defines. #}
{% include "batch/offsets.cuh" %}

{% include "prefixes/layout.cuh" %}

// `prefixes` may hold anything. This source only stays within the arrays, and prefixes/covers.cuh decides which results count.
INLINE Place place_at(const Params& p, u32 index) {
  const Place place = places(p)[index];
  return {min(place.sequence, p.sequences - 1), min(place.row, p.query_rows - 1)};
}

struct Request {
  int index;  // The group reads this sequence's row of the table.
  int first_query, queries, length;
  int live;
};

INLINE bool has_valid_offsets(const Params& p, const Request& r) { return is_valid_range(p, r.first_query, u32(r.first_query) + r.queries); }

INLINE Request read_request(const Params& p, int group) {
  Request r = {0, int(offset_at(p, group)), int(offset_at(p, group + 1) - offset_at(p, group)), prefix_lengths(p)[group]};
  r.live = has_valid_offsets(p, r) & r.queries > 0 & r.length > 0 & r.length <= p.capacity;
  if (r.live) r.index = place_at(p, r.first_query).sequence;
  return r;
}

INLINE bool is_served(const Params&, const Request& r) { return r.live; }
INLINE int prefix_of(const Params&, const Request& r) { return r.length; }

INLINE i64 offset_of(const Params& p, const i64 (&strides)[3], const Request& r, int query, int head) {
  const Place place = place_at(p, r.first_query + query);
  return place.sequence * strides[0] + place.row * strides[1] + head * strides[2];
}

{% include "attention/item.cuh" %}

{% include "attention/tokens/pages.cuh" %}

INLINE int sequence_of(const Params& p, const Item& item, int query) { return place_at(p, item.first_query + query).sequence; }

INLINE int position_in_order(const Params& p, const Item& item, int query) {
  const Place place = place_at(p, item.first_query + query);
  const QueryRows rows = query_rows_of(p, place.sequence);
  u32 depth = place.row - rows.first;
{% if shape.draft_mask %}
  static_assert(MOST_MEMBER_QUERIES <= 32, "a member's row of the mask is one word");
  if (!p.drafts_by_index) depth = __popc(p.draft_mask[offset_of(p, p.draft_strides, item, query, 0)] << (32 - rows.count) % 32) - 1;
{% endif %}
  return p.seq_lens[place.sequence] - rows.count + depth;
}

{% include "attention/tokens/consecutive.cuh" %}

INLINE void find_tiles(const Params&, Item& item, int, int) {
  item.high = item.open_high = item.length;
  item.tiles = tiles_between(0, item.length);
}

// A sequence with a bad page in its prefix is not covered, and its own launch reports the page.
INLINE u32 find_invalid(const Params&, const Item&, Split) {
  sync_workers();
  return 0;
}

INLINE bool is_invalid_item(u32) { return false; }
