{# In this token source, a request is the beams of one prompt, each with one query. docs/kernel.md lists what a source
   defines. #}
{% include "attention/tokens/lengths.cuh" %}

constexpr int BEAMS = {{ shape.beam_width }};
static_assert(BEAMS <= 32, "a word has a bit for each");

struct Request {
  int index, first_query, queries, length;
  int prompt;  // All beams share this many tokens.
  u32 beams;   // A beam's bit is set if it has the request's length.
  int prompt_tiles, beam_tiles;
  int live;    // A live request is neither padding nor bad data.
};

INLINE Request read_request(const Params& p, int index) {
  Request r = {index, 0, BEAMS};
#pragma unroll 1
  for (int beam = 0; beam < BEAMS; ++beam) {
    const int length = length_of(p, index * BEAMS + beam);
    if (length <= 0 || length > room_of(p, index * BEAMS + beam) || length < r.length) continue;
    r.beams = (length == r.length ? r.beams : 0) | 1 << beam;
    r.length = length;
  }
  r.prompt = p.prompt_lens ? p.prompt_lens[index] : 0;
  r.live = r.length > 0 && r.prompt >= 0 && r.prompt <= r.length;
  if (has_new_keys(p)) r.prompt = min(r.prompt, r.length - 1);
  return r;
}

INLINE bool is_served(const Params&, const Request& r) { return r.live; }
INLINE int prefix_of(const Params&, const Request& r) { return r.length - 1; }

{% include "attention/item.cuh" %}

{% include "attention/tokens/pages.cuh" %}

INLINE void find_tiles(const Params& p, Item& item, int first_beam, int last_beam) {
  item.high = item.open_high = item.length;
  item.low = first_visible(p, prefix_of(p, item));
  item.prompt = max(item.prompt, item.low);
  item.prompt_tiles = tiles_between(item.low, item.prompt);
  item.beam_tiles = tiles_between(item.prompt, item.length);
  item.tiles = item.prompt_tiles + (last_beam - first_beam + 1) * item.beam_tiles;
}

struct Tile {
  int start;      // This is the tile's first token.
  int low, high;  // Tokens outside these are not loaded.
  int beam;       // It is −1 in the prompt.
};

// The prompt's tiles come first, for all beams at once. Each beam's own tiles follow in turn.
INLINE Tile tile_of(const Item& item, int index) {
  if (index < item.prompt_tiles) return {(item.low & -TILE) + index * TILE, item.low, item.prompt, -1};
  const u32 own = index - item.prompt_tiles, turn = own / item.beam_tiles;
  const int beam = query_of(item, 0) + turn, start = (item.prompt & -TILE) + (own - turn * item.beam_tiles) * TILE;
  return {start, item.prompt, item.beams >> beam & 1 ? item.length : item.prompt, beam};
}

INLINE bool is_open(const Item&, const Tile& tile) {
  return tile.beam < 0 && tile.start >= tile.low && tile.start + TILE <= tile.high;
}

INLINE bool is_padding(const Params& p, const Request& r, int beam) { return length_of(p, r.index * BEAMS + beam) == 0; }
INLINE bool has_query(const Item& item, int beam) { return item.beams >> beam & 1; }
INLINE int sequence_of(const Params&, const Item& item, int beam) { return item.index * BEAMS + beam; }
INLINE int query_of_token(const Tile& tile, int, int) { return tile.beam; }
INLINE int position_in_order(const Params& p, const Item& item, int) { return prefix_of(p, item); }

INLINE int2 visible_range(const Params&, const Item&, const Tile& tile, int beam) {
  return {tile.low, tile.beam < 0 || tile.beam == beam ? tile.high : 0};
}

// Returns the page of a token after the prompt, or −1 where its beam index is bad.
INLINE int page_of_beam(const Params& p, const Item& item, int beam, int token) {
  u32 source = p.beam_indices[offset_of(p, p.beam_strides, item, beam, 0) + token];
  if (has_new_keys(p) && token == item.length - 1) source = beam;
  return source < BEAMS ? page_of(p, item.index * BEAMS + source, token) : -1;
}

// These are the pages of a thread's tokens, which lie STEP apart.
template <int COUNT, int STEP> struct Pages : PageIds<COUNT> {
  using PageIds<COUNT>::id;

  INLINE void aim(const Params& p, const Item& item, const Tile& tile, int token, int high) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const int at = token + i * STEP;
      if (at < tile.low || at >= high) id[i] = -1;
      else id[i] = tile.beam < 0 ? page_of(p, sequence_of(p, item, 0), at) : page_of_beam(p, item, tile.beam, at);
    }
  }
  INLINE void look_up(int, int) {}
};

// Returns a bit for each beam that has bad data or is padding.
INLINE u32 find_invalid(const Params& p, const Item& item, Split split) {
  const int low = item.low, high = item.prompt;
  const bool bad = high > low && has_bad_page<BEAMS>(p, item, split, low, high);
  u32 invalid = ~item.beams;
#pragma unroll 1
  for (int beam = query_of(item, 0); beam <= query_of(item, ROWS - 1); ++beam) {
    const bool lost = has_query(item, beam) && any_in_split(item, split, item.prompt, item.length, [&](int token) {
      return !is_page(p, page_of_beam(p, item, beam, token));
    });
    invalid |= sync_workers_any(bad || lost) << beam;
  }
  return invalid;
}

INLINE bool is_invalid_row(u32 invalid, const Item& item, int row) { return invalid >> query_of(item, row) & 1; }
INLINE bool is_invalid_item(u32) { return false; }
