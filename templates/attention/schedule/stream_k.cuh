{# In stream-K, all items lie end to end on a line of costs, which is cut into equal shares. #}
constexpr u32 ALL_COSTS = 1u << 31;
constexpr u32 SMALLEST_SHARE = {{ tiling.smallest_share }};

struct BlockRole {
  u32 share, shares;
  u32 column;  // The blocks of one share differ in their KV head, or in their row tile.
};

INLINE u32 stream_k_cost(const Item& item) { return item.tiles ? ITEM_COST + item.tiles : 0; }
INLINE u32 share_of(u32 total, const BlockRole& role) { return max(SMALLEST_SHARE, parts_of(total, role.shares)); }

// A whole warp calls this with the cost of each lane's item. It returns where this lane's item ends on the line. A list that
// holds the whole line also sets the size of a share.
INLINE u32 pass_costs(Cursor& cursor, u32 cost, const BlockRole& role) {
  const u32 end = cursor.position + running_sum(cost);
  cursor.position = __shfl_sync(ALL_LANES, end, 31);
  if (!cursor.share) cursor.share = share_of(cursor.position, role);
  if (cursor.position >= cursor.stop) cursor.end_work_id = 0;
  return end;
}

// Each block has room for two partial results.
INLINE u32 first_partial_index(const BlockRole& role, u32 share) { return 2 * (role.column * role.shares + share); }

{% if shape.batch_invariant %}
constexpr int MOST_SPLITS = {{ tiling.most_splits }}, FEWEST_SPLIT_TOKENS = 512;
constexpr int SMALLEST_SPLIT = (FEWEST_SPLIT_TOKENS + TILE - 1) / TILE;

// An item's splits follow from the item alone. A share takes those that start in it.
INLINE void cut(const Params& p, Segment& s, u32 start, u32 share, const BlockRole& role) {
  const bool few_rows = p.may_split && s.queries * GQA_GROUP <= {{ tiling.split_rows }};
  s.split_tiles = few_rows ? max(SMALLEST_SPLIT, (s.tiles + MOST_SPLITS - 1) / MOST_SPLITS) : s.tiles;
  const auto splits_before = [&](u32 position) {
    return (min(max(position, start) - start, s.tiles) + s.split_tiles - 1) / s.split_tiles;
  };
  s.splits = splits_before(start + s.tiles);
  // Items that end in the share where they start take turns at one partial result. At most one other item starts there.
  const u32 first_share = start / share;
  s.partial_index = first_partial_index(role, first_share) + (splits_before((first_share + 1) * share) < s.splits);
  s.begin = splits_before(role.share * share) * s.split_tiles;
  s.end = min(splits_before((role.share + 1) * share) * s.split_tiles, s.tiles);
}
{% else %}
// An item has a split in every share that it touches, unless it is too short to repay a merge.
INLINE void cut(const Params& p, Segment& s, u32 start, u32 share, const BlockRole& role) {
  const u32 first_share = start / share, own = role.share;
  const u32 last_share = s.tiles <= SMALLEST_SHARE ? first_share : (start + s.tiles - 1) / share;
  if (own < first_share || own > last_share) return;
  s.splits = last_share - first_share + 1, s.split = own - first_share, s.partial_index = first_partial_index(role, first_share);
  s.begin = own == first_share ? 0 : own * share - start;
  s.end = own == last_share ? s.tiles : (own + 1) * share - start;
}
{% endif %}
