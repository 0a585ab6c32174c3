{# In this token source, a request is one query with a list of slots, and a token is an entry of that list. docs/kernel.md
   lists what a source defines. #}
constexpr u32 PAGE = {{ shape.page_size }};
constexpr int BAD_SLOT = -0x7fffffff - 1;  // Any other slot outside the cache is a gap.

struct Request {
  int index, first_query, queries, length;
  int live;  // A live request is neither padding nor bad data.
};

INLINE Request read_request(const Params& p, int index) {
  const int length = p.slot_counts ? p.slot_counts[index] : p.capacity;
  return {index, 0, 1, length, length > 0 && length <= p.capacity};
}

INLINE bool is_served(const Params&, const Request& r) { return r.live; }
INLINE int prefix_of(const Params&, const Request& r) { return r.length - 1; }
INLINE u32 token_in_page(int slot) { return slot % PAGE; }

{% include "attention/item.cuh" %}

{% include "attention/tokens/cache.cuh" %}

INLINE const int* list_of(const Params& p, const Item& item) {
  return p.slots + item.index * p.slot_strides[0] + kv_head(item) * p.slot_strides[1];
}

INLINE void find_tiles(const Params&, Item& item, int, int) {
  item.high = item.length;
  item.tiles = tiles_between(0, item.high);
}

constexpr int TILE_WORDS = (TILE + 31) / 32;  // Each token has a bit.

// This says which of a tile's entries are slots of the cache.
struct Presence {
  u32 words[TILE_WORDS];
  int count;
};

struct Tile {
  int start;      // This is the tile's first token.
  int low, high;  // Tokens outside these are not loaded.
  int present;    // This and `words` are known once the tile is loaded.
  const u32* words;
};

INLINE Tile tile_of(const Item& item, int index) { return {index * TILE, 0, item.high}; }
INLINE bool is_open(const Item&, const Tile& tile) { return tile.present == TILE; }

INLINE bool is_padding(const Params&, const Request& r, int) { return r.length == 0; }
INLINE bool has_query(const Item&, int) { return true; }
INLINE int sequence_of(const Params&, const Item& item, int) { return item.index; }

// These are the slots of a thread's tokens, which lie STEP apart. Each warp also reads the whole tile's slots, so that none
// waits for another.
template <int COUNT, int STEP> struct Pages {
  const int* list;
  u32 own[COUNT], all[TILE_WORDS];

  INLINE void aim(const Params& p, const Item& item, const Tile&, int, int) { list = list_of(p, item); }
  INLINE void look_up(int token, int high) {
    const int first = (token & -TILE) + lane();
#pragma unroll
    for (int i = 0; i < COUNT; ++i) own[i] = i * STEP < high - token ? (list + token)[i * STEP] : -1;
#pragma unroll
    for (int word = 0; word < TILE_WORDS; ++word) all[word] = word * 32 < high - first && lane() < TILE ? (list + first)[word * 32] : -1;
  }

  INLINE u32 page(int i) const { return own[i] / PAGE; }
  INLINE u32 row(int i, int) const { return token_in_page(own[i]); }

  INLINE Presence presence(const Params& p) const {
    Presence found = {};
#pragma unroll
    for (int word = 0; word < TILE_WORDS; ++word)
      found.count += __popc(found.words[word] = __ballot_sync(ALL_LANES, all[word] < p.pages * PAGE));
    return found;
  }
};

INLINE u32 find_invalid(const Params& p, const Item& item, Split split) {
  const int* list = list_of(p, item);
  return sync_workers_any(any_in_split(item, split, 0, item.length, [&](int token) { return list[token] == BAD_SLOT; }));
}

INLINE bool is_invalid_item(u32 invalid) { return invalid; }
INLINE bool is_invalid_row(u32, const Item&, int) { return false; }
