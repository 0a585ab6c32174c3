{# DRAM would idle while the blocks divide the work, so each starts to load the request that round robin would give it
   first. #}
// If the work is divided in another way, the tile is in L2 for the block that does take it.
struct SpeculativeLoad {
  bool is_loading = false;  // The copy goes to the first stage.
{% if tiling.loads_speculatively %}

  INLINE void start(const Params& p) {
    if (blockIdx.y >= min(p.requests, p.sm_shares) || 2 * p.requests < p.sm_shares) return;  // So few requests are seldom left whole.
    const Item item = item_of(p, read_request(p, blockIdx.y));
    if (!item.tiles) return;
    Fetch fetch;
    fetch.aim(p, item, tile_of(item, 0)), fetch.look_up();
    fetch.copy_keys(p, {}, 0){{ ", fetch.copy_values(p, {}, 0)" if tiling.stages_values }};
    commit_copies();
    is_loading = true;
  }
{% endif %}

  INLINE void fill_first_stage(const Params& p, Loader& loader) {
    const Segment& first = shared().segments[0];
    if (is_loading && first.index == blockIdx.y && first.begin == 0) {
      loader.advance(p);
    } else {
      if (is_loading) await_copies<0>();
      loader.fill(p, 0);
    }
    is_loading = false;
  }
};
