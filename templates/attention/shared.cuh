{# Shared memory. xqajit/ops/attention/tiling.py sizes it. #}
{% import "attention/%s/members.cuh" % tiling.family as family with context %}
{% include "tile/shared.cuh" %}

[[maybe_unused]] constexpr int PANEL = {{ tiling.panel }}, PANEL_WIDTH = PANEL * 16, PANEL_ELEMENTS = PANEL_WIDTH * 8 / HELD_BITS;
using QueryTile = Swizzled<ROWS, KEY_PADDED * 2, 8>;
using KeyTile = Swizzled<TILE, {{ tiling.key_row_bytes }}, PANEL>;
{% if shape.values_in_keys %}
using ValueTile = KeyTile;
{% else %}
using ValueTile = Swizzled<TILE, VALUE_PADDED * HELD_BITS / 8, PANEL>;
{% endif %}

// The part of an item that this block takes.
struct alignas(16) Segment : Item {
  int begin, end;  // tiles
  int pieces;      // of the whole item
  u32 place;       // of its partial results
{% if shape.batch_invariant %}
  int piece_tiles;
{% else %}
  int piece;       // this one's number
{% endif %}
  int padding[3];  // named, so that it is written: vector loads read it
};

// How far the block has come through the slots.
struct alignas(16) Cursor {
  int slot, slot_end;
  u32 position, share;  // on the line of all items' costs
  u32 stop;             // where the block's share ends, or else the line
{% if tiling.tiled %}
  int requests, siblings, padding;
{% else %}
  int kept_items;       // by the survey
  u32 piece_tiles;      // the most of a piece where each block takes one, and else 0
  u32 whole_requests, last_round_pieces;  // where requests are dealt, and else 0
  int padding[3];
{% endif %}
};
{% if not tiling.tiled %}

// What some requests hold for each KV head.
struct Survey {
  u32 tiles, items, longest;
  u32 end;       // of the requests with work
  int requests;  // those before the first bad offset
};
{% endif %}

constexpr int SEGMENTS = {{ tiling.segments }};
static_assert(SEGMENTS <= 32 && SEGMENTS % 2 == 0, "a lane lists each, and a deal is two");

struct Shared {
  u8 stages[STAGES][{{ tiling.stage_bytes }}];
{% if shape.skip_softmax %}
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
  Cursor cursor;
{% if not tiling.tiled %}
  Survey surveys[THREADS / 32];
{% endif %}
  int listed;
{% if tiling.tiled and shape.tokens.ragged %}
  int checked_request;  // the last one in whose table this block found no bad page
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
{% if shape.skip_softmax %}
INLINE u8* values_in(int) { return shared().values; }
{% else %}
INLINE u8* values_in(int stage) { return keys_in(stage){{ "" if shape.values_in_keys else " + %d" % tiling.key_tile_bytes }}; }
{% endif %}
