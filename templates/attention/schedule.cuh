{# Lays all items end to end on a line of costs, and gives each row of the grid an equal share of it. #}
constexpr u32 ITEM_COST = {{ tiling.item_cost }};  // of loading queries and storing results, in tiles
constexpr u32 SMALLEST_SHARE = 2 * ITEM_COST;

INLINE u32 cost_of(const Item& item) { return item.tiles ? ITEM_COST + item.tiles : 0; }
INLINE u32 share_of(u32 total) { return max(SMALLEST_SHARE, (total + gridDim.y - 1) / gridDim.y); }

INLINE u32 running_sum(u32 x) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const u32 below = __shfl_up_sync(ALL_LANES, x, step);
    if (lane() >= step) x += below;
  }
  return x;
}

// Called by the whole block. Returns a cursor at or shortly before the start of its share.
INLINE Cursor find_share(const Params& p) {
{% if tiling.tiled %}
  if (p.unsplit) {
    const int slot = blockIdx.z * p.row_tiles + blockIdx.x;
    return {slot, slot + 1, 0, 1u << 31};
  }
{% endif %}
  if (p.slots <= SEGMENTS) return {0, p.slots, 0, 0};  // list_segments sees them all, and works the share out
  const int each = u32(p.slots + THREADS - 1) / THREADS, first = thread() * each;
  u32 cost = 0;
#pragma unroll 1
  for (int slot = first; slot < min(first + each, p.slots); ++slot) cost += cost_of(read_item(p, slot));
  u32 before = running_sum(cost), total = 0;
  if (lane() == 31) shared().warp_costs[warp()] = before;
  __syncthreads();
  before -= cost;
#pragma unroll
  for (int w = 0; w < THREADS / 32; ++w) {
    total += shared().warp_costs[w];
    if (w < warp()) before += shared().warp_costs[w];
  }
  const u32 share = share_of(total), from = blockIdx.y * share;
  if (from >= total) return {0, 0, 0, share};
  if (from - before < cost) shared().cursor = {first, p.slots, before, share};
  __syncthreads();
  const Cursor cursor = shared().cursor;
  __syncthreads();
  return cursor;
}

{% if shape.batch_invariant %}
constexpr int MOST_PIECES = {{ tiling.most_pieces }}, SMALLEST_PIECE = (512 + TILE - 1) / TILE;

// An item's pieces follow from the item alone. A share takes those that start in it.
INLINE void cut(Segment& s, u32 start, u32 share, u32 own) {
  const bool few_rows = s.queries * GROUP <= {{ tiling.split_rows }};
  s.piece_tiles = few_rows ? max(SMALLEST_PIECE, (s.tiles + MOST_PIECES - 1) / MOST_PIECES) : s.tiles;
  const auto pieces_before = [&](u32 position) {
    return (min(max(position, start) - start, s.tiles) + s.piece_tiles - 1) / s.piece_tiles;
  };
  s.pieces = pieces_before(start + s.tiles);
  s.first_share = start / share;
  s.straddles = pieces_before((s.first_share + 1) * share) < s.pieces;
  s.begin = pieces_before(own * share) * s.piece_tiles;
  s.end = min(pieces_before((own + 1) * share) * s.piece_tiles, s.tiles);
}
{% else %}
// An item has a piece in every share that it touches, unless it is too short to repay a merge.
INLINE void cut(Segment& s, u32 start, u32 share, u32 own) {
  s.first_share = start / share;
  const u32 last_share = s.tiles <= SMALLEST_SHARE ? s.first_share : (start + s.tiles - 1) / share;
  if (own < s.first_share || own > last_share) return;
  s.pieces = last_share - s.first_share + 1;
  s.begin = own == s.first_share ? 0 : own * share - start;
  s.end = own == last_share ? s.tiles : (own + 1) * share - start;
}
{% endif %}

// Called by one warp. Lists the block's segments among the next slots, so that the main loop never waits for a length.
INLINE void list_segments(const Params& p, Cursor cursor) {
  Segment s = {};
  if (lane() < min(SEGMENTS, cursor.slot_end - cursor.slot)) s = {read_item(p, cursor.slot + lane())};
  const u32 end = cursor.position + running_sum(cost_of(s));
  cursor.slot += SEGMENTS;
  cursor.position = __shfl_sync(ALL_LANES, end, 31);
  if (!cursor.share) cursor.share = share_of(cursor.position);
  if (s.tiles) cut(s, end - s.tiles, cursor.share, own_share(p));
  const u32 taken = __ballot_sync(ALL_LANES, s.begin < s.end);
  if (s.begin < s.end) shared().segments[__popc(taken & ((1u << lane()) - 1))] = s;
  if (lane() == 0) {
    shared().cursor = cursor;
    shared().listed = __popc(taken);
  }
}

INLINE bool share_is_done(const Params& p, Cursor cursor) {
  return cursor.slot >= cursor.slot_end || cursor.position >= (own_share(p) + 1) * cursor.share;
}

// A run of tiles with a softmax of its own.
struct Piece {
  int begin, end, index;
};

template <class Visit> INLINE void for_each_piece(const Params& p, Visit visit) {
#pragma unroll 1
  for (int i = 0; i < shared().listed; ++i) {
    const Segment& s = shared().segments[i];
{% if shape.batch_invariant %}
#pragma unroll 1
    for (int begin = s.begin; begin < s.end; begin += s.piece_tiles)
      visit(s, Piece{begin, min(begin + s.piece_tiles, s.end), begin / s.piece_tiles});
{% else %}
    visit(s, Piece{s.begin, s.end, int(own_share(p) - s.first_share)});
{% endif %}
  }
}
