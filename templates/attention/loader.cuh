{# Copies tiles from the cache into the ring of stages. LANES lanes take a token, and each warp a run of tokens. #}
constexpr int LOADERS = {{ tiling.loader_warps }}, LANES = {{ tiling.loader_lanes }}, PART_BYTES = {{ tiling.part_bytes }};
constexpr int RUN = TILE / LOADERS, AT_ONCE = 32 / LANES, PASSES = RUN / AT_ONCE;
constexpr int LOOKUPS = {{ tiling.lookups }};  // A thread's tokens can lie in this many pages.
constexpr int PAGE_PASSES = PASSES / LOOKUPS;
constexpr int KEY_BYTES = {{ tiling.key_row_bytes }} * STORED_BITS / HELD_BITS;  // This includes the padding.
static_assert(PASSES >= 1 && PASSES % LOOKUPS == 0, "every copy instruction is full, and within one page");
static_assert(LANES * PART_BYTES * HELD_BITS == PANEL_WIDTH * STORED_BITS, "a token's lanes fill one panel at a time");

// This is the row and the part of it that a thread copies in the first pass.
struct LoadPosition {
  u32 row, part;  // A token's lanes each copy one part at a time.

  INLINE LoadPosition() {
    const u32 index = thread();
    row = index / 32 % LOADERS * RUN + index % 32 / LANES, part = index % LANES;
  }

  // Returns where the thread's bytes go in the first panel.
  template <class Layout> INLINE u32 chunk(int pass) const {
    const u32 in_first_eight = Layout::chunk(row + pass * AT_ONCE % 8, part * (PANEL / LANES));
    return Layout::moved(in_first_eight, pass * AT_ONCE & -8, 0);
  }
};

// Tokens that are not live, and the padding of a row, arrive as zeros: a weight of 0 would not silence a NaN.
template <class Layout, int BYTES, int PADDED_BYTES, int FROM_PANEL = 0>
INLINE void copy_row(LoadPosition own, u32 to, const u8* from, bool live) {
  constexpr int TO = FROM_PANEL * Layout::PANEL_BYTES, FROM = FROM_PANEL * LANES * PART_BYTES;
  const u32 byte = own.part * PART_BYTES + FROM;
{% for part in range(0, tiling.part_bytes, copy_bytes) %}
  {% set plus = " + %d" % part if part else "" %}
  if (byte{{ plus }} < PADDED_BYTES)
    copy_async<{{ copy_bytes }}, TO{{ plus }}, FROM{{ plus }}>(to, from, live && byte{{ plus }} < BYTES ? {{ copy_bytes }} : 0);
{% endfor %}
  if constexpr (FROM + LANES * PART_BYTES < PADDED_BYTES) copy_row<Layout, BYTES, PADDED_BYTES, FROM_PANEL + 1>(own, to, from, live);
}

{% set sides = ["k"] if shape.values_in_keys else ["k", "v"] %}
{% set fixed_offset = shape.page_size and tiling.tile_tokens % shape.page_size == 0 and shape.tokens.in_order and not shape.tokens.scattered %}
// This is one thread's part of the copy of one tile. A cache format adds what it keeps beside the elements.
struct RowFetch {
  int token, low, high;  // `token` is the thread's first. Those from `low` to `high` are cached and in use.
  const u8 {{ "*" ~ sides | join(", *") }};  // The thread's bytes lie here {{ "in" if fixed_offset else "at the start of" }} page 0.
  Pages<LOOKUPS, RUN / LOOKUPS> pages;

  static INLINE const u8* start_of(const Item& item, const u8* base, const i64 (&strides)[3], LoadPosition own) {
    return settled(base + cache_offset(item, strides, 0, {{ "own.row" if fixed_offset else 0 }}));
  }

  INLINE void aim(const Params& p, const Item& item, const Tile& tile) {
    const LoadPosition own;
    token = tile.start + own.row, low = tile.low, high = max(stored_end(p, item, tile.high), low);
{% for side in sides %}
    {{ side }} = start_of(item, p.{{ side }} + own.part * PART_BYTES, p.{{ side }}_strides, own);
{% endfor %}
    pages.aim(p, item, tile, token, high);
  }

  INLINE void look_up() { pages.look_up(token, high); }

  INLINE const u8* address(const u8* base, const i64 (&strides)[3], u32 page, u32 row) const {
{% if shape.has_short_strides %}
    return stepped({{ "base" if fixed_offset else "stepped(base, row, strides[1])" }}, page, strides[0]);
{% else %}
    return base + page * u64(strides[0]){{ " + row * u64(strides[1])" if not fixed_offset }};
{% endif %}
  }

  INLINE bool is_live(const Params& p, u32 page, int pass) const {
    return is_page(p, page){{ " && u32(token - low + pass * AT_ONCE) < high - low" if not shape.tokens.scattered }};
  }

  // Gives each pass its address, and whether its token is to be read.
  template <class Visit> INLINE void for_each_pass(const Params& p, const u8* base, const i64 (&strides)[3], Visit visit) const {
    const u8* from;
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const u32 lookup = pass / PAGE_PASSES, page = pages.page(lookup);
      if (pass % PAGE_PASSES) from += AT_ONCE * strides[1];
      else from = address(base, strides, page, pages.row(lookup, token + pass * AT_ONCE));
      from = settled(from);
      visit(pass, from, is_live(p, page, pass));
    }
  }

  template <class Layout, int BYTES, int PADDED_BYTES>
  INLINE void copy(const Params& p, LoadPosition own, const u8* base, const i64 (&strides)[3], u8* memory) const {
    for_each_pass(p, base, strides, [&](int pass, const u8* from, bool live) {
      copy_row<Layout, BYTES, PADDED_BYTES>(own, shared_address(memory) + own.chunk<Layout>(pass), from, live);
    });
  }

  INLINE void copy_keys(const Params& p, LoadPosition own, int stage) const {
    copy<KeyTile, KEY_SIZE * STORED_BITS / 8, KEY_BYTES>(p, own, k, p.k_strides, keys_in(stage));
  }
{% if not shape.values_in_keys %}
  INLINE void copy_values(const Params& p, LoadPosition own, int stage) const {
    copy<ValueTile, VALUE_SIZE * STORED_BITS / 8, VALUE_PADDED * STORED_BITS / 8>(p, own, v, p.v_strides, values_in(stage));
  }
{% endif %}
{% if tiling.prefetches_tiles %}

  // A lane's address lies one part after its neighbour's, and each lane prefetches one line.
  template <int BYTES> INLINE void prefetch_rows(const Params& p, LoadPosition own, const u8* base, const i64 (&strides)[3]) const {
    constexpr int LINE = 128;
    for_each_pass(p, base, strides, [&](int, const u8* from, bool live) {
#pragma unroll
      for (int first = 0; first < BYTES; first += LANES * LINE)
        if (live && first + own.part * LINE < BYTES) prefetch_to_l2(from + first + own.part * (LINE - PART_BYTES));
    });
  }

  INLINE void prefetch(const Params& p, LoadPosition own) const {
  {% for side in sides %}
    prefetch_rows<{{ shape.cache.row_bytes(shape.key_size if side == "k" else shape.value_size) }}>(p, own, {{ side }}, p.{{ side }}_strides);
  {% endfor %}
  }
{% endif %}
};

{% include "attention/formats/%s/loading.cuh" % shape.cache.template %}

// The loader runs ahead of the products through the listed segments, and looks pages up one tile further ahead.
struct Loader {
  int segment = -1, left = 1;  // The segment has `left` tiles still to load.
  Fetch next;
{% if tiling.widens_tiles and shape.tokens.scattered %}
  u32 loaded = 0;  // Each stage has a bit.
{% endif %}

  INLINE bool has_more() const { return left > 0; }

  INLINE void advance(const Params& p) {
    const bool enters = --left == 0;
    if (enters) {
      if (++segment == shared().listed) return;
      left = shared().segments[segment].end - shared().segments[segment].begin;
    }
    const Segment& s = shared().segments[segment];
{% if not shape.tokens.in_order %}
    next.aim(p, s, tile_of(s, s.end - left));
{% else %}
    if (enters) next.aim(p, s, tile_of(s, s.begin));
    else next.token += TILE;
{% endif %}
    next.look_up();
  }

  INLINE Loader(const Params& p) { advance(p); }

  INLINE void fill(const Params& p, int stage) {
    if (has_more()) {
      const LoadPosition own;
      const bool loads = note_gaps(p, next.pages, stage);
      if (loads) next.copy_keys(p, own, stage){{ ", next.copy_values(p, own, stage)" if tiling.stages_values }};
{% if tiling.widens_tiles and shape.tokens.scattered %}
      loaded = loaded & ~(1 << stage) | loads << stage;
{% endif %}
      advance(p);
    }
    commit_copies();  // Even an empty group is committed, so that a wait always means the same tile.
  }

  // Call this once the thread's own copies have arrived. It reads no other thread's.
  INLINE void widen(int stage) const {
{% if tiling.widens_tiles %}
    {{ "if (loaded >> stage & 1) " if shape.tokens.scattered }}widen_stage({}, stage);
{% endif %}
  }
};
