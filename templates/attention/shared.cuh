{# Lays out shared memory. xqajit/ops/attention/tiling.py sizes it. #}
{% import "attention/%s/members.cuh" % tiling.family as family with context %}
{% include "tile/shared.cuh" %}

[[maybe_unused]] constexpr int PANEL = {{ tiling.panel }}, PANEL_WIDTH = PANEL * 16, PANEL_ELEMENTS = PANEL_WIDTH * 8 / HELD_BITS;
using QueryTile = Swizzled<ROWS, KEY_PADDED * sizeof(KeyOperand), 8>;
using KeyTile = Swizzled<TILE, {{ tiling.key_row_bytes }}, PANEL>;
{% if shape.values_in_keys and not tiling.has_value_buffer %}
using ValueTile = KeyTile;
{% else %}
using ValueTile = Swizzled<TILE, COLUMN_WARPS * WARP_COLUMNS * HELD_BITS / 8, PANEL>;
{% endif %}

// A segment is the part of an item that this block takes.
struct alignas(16) Segment : Item {
  int begin, end;  // These count tiles.
  int splits;      // The whole item has this many.
  u32 partial_index;       // The item's partial results start here.
{% if shape.batch_invariant %}
  int split_tiles;
{% else %}
  int split;       // This is the segment's own number among them.
{% endif %}
  int padding[3];  // Vector loads read the padding, so it has a name and gets written.
};

// The cursor says how far the block has come through the work ids.
struct alignas(16) Cursor {
  int work_id, end_work_id;
  u32 position, share;  // Both are measured on stream-K's line of costs.
  u32 stop;             // The block's share ends here, or else the line does.
{% if tiling.tiled %}
  int requests, siblings;
  int even_splits;      // Under split-KV each item has up to this many, and otherwise it is 0.
{% else %}
  int kept_items;       // The survey has kept this many.
  u32 split_tiles;      // Under split-KV a split has at most this many, and otherwise it is 0.
  u32 whole_requests, last_round_splits;  // Both are 0 unless requests go round robin.
  int padding[3];
{% endif %}
};
{% if not tiling.tiled %}

// A survey sums up the work that some requests have for each KV head.
struct Survey {
  u32 tiles, items, longest;
  u32 end;       // No request from here on has work.
  int requests;  // This many come before the first bad offset.
};
{% endif %}

constexpr int SEGMENTS = {{ tiling.segments }};
static_assert(SEGMENTS <= 32 && SEGMENTS % 2 == 0, "a lane lists each, and a round-robin pair is two");

struct Shared {
  u8 stages[STAGES][{{ tiling.stage_bytes }}];
{% if tiling.has_value_buffer %}
  u8 values[{{ tiling.value_tile_bytes }}];
{% endif %}
  u8 queries[{{ tiling.query_bytes }}];
{{ family.buffers() -}}
  Segment segments[SEGMENTS];
  float2 stats[TOKEN_WARPS][ROWS];
{% if shape.rescales_queries %}
  float query_scales[ROWS];
{% endif %}
{% if shape.draft_mask %}
  short depths[{{ most_drafts }}];
{% endif %}
{% if shape.tokens.scattered %}
  Presence presence[STAGES];
{% endif %}
{{ family.barriers() -}}
{% if tiling.prefetches_queries and shape.has_table_rows %}
  int prefetched_entries[32];  // Nothing reads these.
{% endif %}
  Cursor cursor;
{% if not tiling.tiled %}
  Survey surveys[THREADS / 32];
{% endif %}
  int listed;
{% if tiling.tiled and shape.tokens.ragged %}
  int checked_request;  // This block last scanned this request's table, and found no bad page.
{% endif %}
{% if shape.packed_keys %}
  int rising_offsets;
{% endif %}
  u32 warp_costs[THREADS / 32];
};
static_assert(sizeof(Shared::queries) >= QueryTile::BYTES, "the host reserves less");
static_assert(sizeof(Shared::stages[0]) >= KeyTile::BYTES{{ " + ValueTile::BYTES" if tiling.stages_values }}, "the host reserves less");
static_assert(sizeof(Shared) <= {{ tiling.shared_bytes }}, "the launch asks for less");

extern __shared__ __align__(SHARED_ALIGNMENT) u8 shared_bytes[];
INLINE Shared& shared() { return *reinterpret_cast<Shared*>(shared_bytes); }
INLINE u8* keys_in(int stage) { return shared().stages[stage]; }
{% if tiling.has_value_buffer %}
INLINE u8* values_in(int) { return shared().values; }
{% else %}
INLINE u8* values_in(int stage) { return keys_in(stage){{ "" if shape.values_in_keys else " + %d" % tiling.key_tile_bytes }}; }
{% endif %}
