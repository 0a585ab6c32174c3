{# Chooses how the row tiles of a request find each other's keys in L2: as siblings on shares, or dealt out whole. #}
constexpr int DEALT = 0;  // in place of a number of siblings
constexpr float DRAM_PRICE = 0.4f;  // of reading a tile anew, in units of the time that a block spends on it
constexpr float DEAL_BONUS = 1.06f;  // dealt items need no merge, and their time is an upper bound

INLINE u32 row_tiles_of(const Request& r) { return (u32(r.queries) * GROUP + ROWS - 1) / ROWS; }
// A deal is a KV head's longest and shortest row tile, or the next two, so that a request's deals cost the same.
INLINE u32 deals_of(u32 row_tiles) { return (row_tiles + 1) / 2 * KV_HEADS; }

// Estimated times, in tiles. Each lane has its own number of siblings in mind.
struct Forecast {
  float line;            // the length of the line of costs
  float deals, dearest;  // their number, and the largest cost of one
  float rounds;          // the time if each request were dealt out by itself
  float passes;          // over a KV head's keys, when dealt: one for each half of a deal

  static INLINE u32 siblings() { return lane() + 1; }

  static INLINE float mean_cost(const Params& p, const Request& r) {
    const auto seen = [&](int query) {
      return fminf(float(max(1, min(prefix_of(p, r) + query + 1, p.window))){{ " + p.lookahead" if shape.lookahead }}, r.length);
    };
    return ITEM_COST + 0.5f + (p.causal ? 0.5f * seen(0) + 0.5f * seen(r.queries - 1) : r.length) / TILE;
  }

  INLINE void add(const Forecast& other) {
    line += other.line, deals += other.deals, dearest = fmaxf(dearest, other.dearest);
    rounds += other.rounds, passes += other.passes;
  }

  // Adds the request of each lane that is served.
  INLINE void add_warp(const Params& p, const Request& r, bool served) {
    const float own_cost = mean_cost(p, r), skew = p.causal ? 0.5f * ROWS / GROUP / TILE : 0;
#pragma unroll 1
    for (u32 left = __ballot_sync(ALL_LANES, served); left; left &= left - 1) {
      const u32 row_tiles = __shfl_sync(ALL_LANES, row_tiles_of(r), __ffs(left) - 1);
      const float cost = __shfl_sync(ALL_LANES, own_cost, __ffs(left) - 1), deal = cost * min(row_tiles, 2);
      const auto parts = [](float all, float each) { return ceilf((all - 0.5f) * reciprocal_fast(each)); };
      const float slot = cost + skew * (min(siblings(), row_tiles) - 1);  // siblings all go as far as the last one
      add({parts(row_tiles, siblings()) * slot, float(deals_of(row_tiles)), deal,
           parts(deals_of(row_tiles), gridDim.x) * deal, deal});
    }
  }

  INLINE int best_siblings(const Params& p) const {
    const float shares = floorf((gridDim.x / KV_HEADS + 0.5f) * reciprocal_fast(siblings()));
    const float per_block = reciprocal_fast(gridDim.x), read_price = DRAM_PRICE * KV_HEADS * per_block;
    const float dealt_time = fminf(rounds, ceilf((deals - 0.5f) * per_block) * dearest) + passes * read_price;
    float time = ITEM_COST + line * (reciprocal_fast(shares) + read_price);
    if (siblings() > p.most_siblings) time = INF;
    // Positive floats are in the order of their bits, and a few of those can carry the lane.
    const u32 best = __reduce_min_sync(ALL_LANES, __float_as_uint(time) & ~31 | lane());
    const bool deal = p.must_deal || (p.row_tiles > 1 && dealt_time < DEAL_BONUS * __uint_as_float(best));
    return deal ? DEALT : best % 32 + 1;
  }
};
