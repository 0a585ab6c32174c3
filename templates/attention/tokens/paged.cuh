{# In this token source, a request is a sequence in a cache, with its length and offsets on the device. docs/kernel.md
   lists what a source defines. #}
{% include "batch/offsets.cuh" %}

{% include "attention/tokens/lengths.cuh" %}

struct Request {
  int index, first_query, queries, length;
  int live;  // A live request is neither padding nor bad data.
};

INLINE bool has_valid_offsets(const Params& p, const Request& r) {
  return !p.offsets | is_valid_range(p, r.first_query, u32(r.first_query) + r.queries);
}

INLINE Request read_request(const Params& p, int index) {
  Request r = {index, 0, p.max_queries, length_of(p, index)};
  if (p.offsets) {
    r.first_query = offset_at(p, index);
    r.queries = offset_at(p, index + 1) - r.first_query;
  }
  r.live = r.queries > 0 && r.queries <= p.max_queries;
  r.live &= r.length >= (p.queries_are_keys ? r.queries : 1) && r.length <= room_of(p, index);
  return r;
}

// A ragged batch takes several launches, each for the query counts that suit its row tile.
INLINE bool is_served(const Params& p, const Request& r) {
  return r.live && r.queries >= p.served_from && r.queries <= p.served_to;
}

INLINE int prefix_of(const Params&, const Request& r) { return r.length - r.queries; }

{% include "attention/item.cuh" %}

{% include "attention/tokens/pages.cuh" %}

{% include "attention/tokens/consecutive.cuh" %}

{% if shape.draft_mask %}
INLINE const u32* draft_row(const Params& p, const Request& r, int query) {
  return p.draft_mask + offset_of(p, p.draft_strides, r, query, 0);
}

// Returns a draft token's position beyond the prefix. That is the number of draft tokens that it sees, less one, or else its
// index.
INLINE int count_depth(const Params& p, const Request& r, int query) {
  if (p.drafts_by_index) return query;
  int depth = -1;
#pragma unroll 1
  for (int left = r.queries, word = 0; left > 0; left -= 32, ++word)
    depth += __popc(draft_row(p, r, query)[word] << max(32 - left, 0));
  return depth;
}

{% endif %}
INLINE void find_tiles(const Params& p, Item& item, int first_query, int last_query) {
  const int prefix = prefix_of(p, item);
  item.high = item.open_high = item.length;
{% if shape.draft_mask %}
  item.open_low = first_visible(p, item.length - 1);
  item.open_high = prefix;
  if (item.open_low) {
    int shallowest = item.queries;
#pragma unroll 1
    for (int query = 0; query < item.queries; ++query) shallowest = min(shallowest, count_depth(p, item, query));
    item.low = min(prefix, first_visible(p, prefix + shallowest));
  }
{% else %}
  // A plain decode sees all of its keys. It skips the narrowing, which every block's start would wait for.
  const bool sees_all = item.queries == 1 & p.window >= item.length & !p.chunk;
  if (p.causal & !sees_all) narrow_to_causal(p, item, prefix + first_query, prefix + last_query);
{% endif %}
{% if shape.joins_prefixes %}
  if (p.covers) item.low = item.open_low = covers(p)[item.index].tokens;
{% endif %}
  item.tiles = tiles_between(item.low, item.high);
}

// The check covers the pages of the request's other items too, so that a bad page invalidates all of its rows.
INLINE int first_checked_token(const Params& p, const Item& item) {
  return {{ "first_visible(p, prefix_of(p, item))" if tiling.tiled and not shape.draft_mask else "item.low" }};
}

INLINE u32 find_invalid(const Params& p, const Item& item, Split split) {
  bool bad = has_bad_page<1>(p, item, split, first_checked_token(p, item), item.length);
{% if shape.takes_beams %}
  if (p.beam_indices) {  // A lone beam can only name itself.
    const int prompt = p.prompt_lens ? p.prompt_lens[item.index] : 0;
    const int end = has_new_keys(p) ? min(item.length, prefix_of(p, item)) : item.length;
    bad |= u32(prompt) > item.length || any_in_split(item, split, min(max(prompt, item.low), end), end, [&](int token) {
      return p.beam_indices[item.index * p.beam_strides[0] + token] != 0;
    });
  }
{% endif %}
  return sync_workers_any(bad);
}

INLINE bool is_invalid_item(u32 invalid) { return invalid; }
