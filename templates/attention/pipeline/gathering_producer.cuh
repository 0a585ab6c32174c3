{# Where TMA cannot serve, a warpgroup gathers a tile's tokens with cp.async, and widens narrow ones in place. #}
constexpr int PRODUCER_ARRIVALS = WARPGROUP;  // This many threads arrive at a stage's full barrier.

{% include "attention/loader.cuh" %}

// A turn starts one tile's copies and hands over the tile before, which never waits for a stage to empty.
INLINE void produce_listed(const Params& p, Ring& ring) {
  constexpr int NONE = -1;
  int landing = NONE;  // This stage's copies are on their way.
#pragma unroll 1
  for (Loader loader(p); loader.has_more() || landing != NONE;) {
    Mbarrier& empty = shared().empty[ring.stage];
    int started = NONE;
    if (loader.has_more() && (landing == NONE || !__any_sync(ALL_LANES, empty.would_wait(ring.parity ^ 1)))) {
      empty.wait(ring.parity ^ 1);
      loader.fill(p, started = ring.stage);
{% if tiling.prefetches_tiles %}
      if (loader.has_more()) loader.next.prefetch(p, {});
{% endif %}
      ring.advance();
    } else {
      commit_copies();  // An empty group keeps the wait below on the tile before.
    }
    if (landing != NONE) {
      await_copies<1>();
      loader.widen(landing);
      fence_async_proxy();
      shared().full[landing].arrive();
    }
    landing = started;
  }
}

INLINE void patch_tile(const Tile&, int) {}  // cp.async has filled the out-of-range tokens with zeros.
