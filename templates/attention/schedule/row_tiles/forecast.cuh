{# Chooses how the row tiles of a request find each other's keys in L2: as siblings under stream-K or split-KV, or
   whole and round robin. #}
constexpr int ROUND_ROBIN = 0;  // This stands in place of a number of siblings.
constexpr float DRAM_PRICE = 0.4f;  // Reading a tile from DRAM costs this fraction of the time that a block spends on it.
constexpr float DRAM_TIME = {{ times.dram }}f;  // DRAM takes this long to bring every block a tile.
constexpr float MOST_DRAM_LOAD = 0.8f;  // Round robin reads keys twice, and may take only this fraction of DRAM's rate for it.
constexpr float ROUND_ROBIN_BONUS = 1.06f;  // Its time is an upper bound.
constexpr float MERGE_PRICE = {{ times.merge }}f;  // An item's result comes this long after its last split.
constexpr float PARTIAL_PRICE = {{ times.partial }}f;  // Each partial result adds this to the time of its own block.
constexpr float SPLIT_PRICE = {{ times.split * (not tiling.separate_merge_launch) }}f;  // Each split adds this to the time of a block that merges alone.

INLINE u32 row_tiles_of(const Request& r) { return (u32(r.queries) * GQA_GROUP + ROWS - 1) / ROWS; }
// A pair is a KV head's longest and shortest row tile, or the next two, so that a request's pairs all cost the same.
INLINE u32 pairs_of(u32 row_tiles) { return (row_tiles + 1) / 2 * KV_HEADS; }

// A forecast holds estimated times, in tiles. Each lane makes one for another number of siblings.
struct Forecast {
  float line;            // This is the length of stream-K's line of costs.
  float items, longest;  // Siblings count as one item, and the longest has this many tiles.
  float pairs, costliest;  // These are the number of pairs, and the largest cost of one.
  float rounds;          // This is the time if each request went round robin by itself.
  float passes;          // Round robin reads a KV head's keys once for each half of a pair.

  static INLINE u32 siblings() { return lane() + 1; }

  static INLINE float tiles_seen(const Params& p, const Request& r, int query) {
    const float behind = max(1, min(prefix_of(p, r) + query + 1, p.window));
    return 0.5f + (p.causal ? fminf(behind{{ " + p.lookahead" if shape.lookahead }}, r.length) : r.length) / TILE;
  }

  INLINE void add(const Forecast& other) {
    line += other.line, items += other.items, longest = fmaxf(longest, other.longest);
    pairs += other.pairs, costliest = fmaxf(costliest, other.costliest);
    rounds += other.rounds, passes += other.passes;
  }

  // Adds the request of each lane that is served.
  INLINE void add_warp(const Params& p, const Request& r, bool served) {
    const float own_longest = tiles_seen(p, r, r.queries - 1), own_cost = ITEM_COST + 0.5f * (tiles_seen(p, r, 0) + own_longest);
    const float skew = p.causal ? 0.5f * ROWS / GQA_GROUP / TILE : 0;
#pragma unroll 1
    for (u32 left = __ballot_sync(ALL_LANES, served); left; left &= left - 1) {
      const u32 row_tiles = __shfl_sync(ALL_LANES, row_tiles_of(r), __ffs(left) - 1);
      const float cost = __shfl_sync(ALL_LANES, own_cost, __ffs(left) - 1), pair_cost = cost * min(row_tiles, 2);
      const auto parts = [](float all, float each) { return ceilf((all - 0.5f) * reciprocal_fast(each)); };
      const float slowest = cost + skew * (min(siblings(), row_tiles) - 1);  // Siblings all go as far as the last one.
      const float items = parts(row_tiles, siblings());
      add({items * slowest, items, __shfl_sync(ALL_LANES, own_longest, __ffs(left) - 1), float(pairs_of(row_tiles)), pair_cost,
           parts(pairs_of(row_tiles), gridDim.x) * pair_cost, pair_cost});
    }
  }

  INLINE Division best_division(const Params& p) const {
    const float shares = floorf((gridDim.x / KV_HEADS + 0.5f) * reciprocal_fast(siblings()));
    const float per_block = reciprocal_fast(gridDim.x), read_price = DRAM_PRICE * KV_HEADS * per_block;
    const float all_rounds = fminf(rounds, ceilf((pairs - 0.5f) * per_block) * costliest);
    const float round_robin_time = fmaxf(all_rounds + passes * read_price, passes * (KV_HEADS * DRAM_TIME / MOST_DRAM_LOAD) * per_block);
    float time = ITEM_COST + line * reciprocal_fast(shares), even_splits = 0;
{% if not shape.batch_invariant %}
    // In stream-K, a block has a partial result of the item that it continues, and often one of the next.
    const float mean_splits = 1 + longest * shares * reciprocal_fast(line);
    time += MERGE_PRICE + PARTIAL_PRICE + (PARTIAL_PRICE + ITEM_COST) * fminf(1, items * reciprocal_fast(shares)) + SPLIT_PRICE * mean_splits;
    const float room = floorf((shares + 0.5f) * reciprocal_fast(items));
    const float splits = {{ "room" if tiling.separate_merge_launch else "fminf(room, ceilf(sqrt_fast(longest * (1 / SPLIT_PRICE))))" }};
    const float whole_time = ITEM_COST + longest;
    const float split_time = ITEM_COST + longest * reciprocal_fast(splits) + MERGE_PRICE + PARTIAL_PRICE + SPLIT_PRICE * splits;
    if (room >= 1 && fminf(whole_time, split_time) < time) time = fminf(whole_time, split_time), even_splits = whole_time == time ? 1 : splits;
{% endif %}
    time += line * read_price;
    if (siblings() > p.most_siblings) time = INF;
    // Positive floats are in the order of their bits, and a few of those can carry the lane.
    const u32 best = __reduce_min_sync(ALL_LANES, __float_as_uint(time) & ~31 | lane());
    if (p.force_round_robin || (p.row_tiles > 1 && round_robin_time < ROUND_ROBIN_BONUS * __uint_as_float(best))) return {ROUND_ROBIN};
    return {int(best % 32 + 1), __shfl_sync(ALL_LANES, int(even_splits), best % 32)};
  }
};
