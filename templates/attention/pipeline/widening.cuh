{# The block's last warps widen the 8-bit tiles that TMA brings. A thread takes one token's bytes of a panel, so it overwrites
   nothing that another reads, and the swizzle keeps neighbouring lanes in different banks. #}
constexpr int WIDENING_WARPS = {{ tiling.widening_warps }}, WIDENING_THREADS = 32 * WIDENING_WARPS;

INLINE bool is_widening_warp() { return uniform(warp()) >= THREADS / 32 - WIDENING_WARPS; }

// Fills every STEPth panel from FIRST to END. Each comes from half a narrow one. Out-of-range tokens become zeros, since a
// weight of 0 would not silence a NaN.
template <class From, class To, int FIRST, int END, int STEP> INLINE void widen_panels(const u8* from, u8* to, const Tile& tile) {
  constexpr int HALF = PANEL / 2, PANELS = (END - FIRST + STEP - 1) / STEP;
#pragma unroll 1
  for (int i = thread() - (THREADS - WIDENING_THREADS); i < PANELS * TILE; i += WIDENING_THREADS) {
    const u32 row = u32(i) % TILE, panel = FIRST + u32(i) / TILE * STEP;
    const u32 narrow_start = From::chunk(row, panel * HALF), wide_start = To::chunk(row, panel * PANEL);
    const auto wide = [&](int n) -> uint4& { return *reinterpret_cast<uint4*>(to + To::moved(wide_start, 0, n)); };
    if (u32(tile.start + row - tile.low) < tile.high - tile.low) {
      uint4 narrow[HALF];
#pragma unroll
      for (int n = 0; n < HALF; ++n) narrow[n] = *reinterpret_cast<const uint4*>(from + From::moved(narrow_start, 0, n));
#pragma unroll
      for (int n = 0; n < HALF; ++n) wide(2 * n) = widen_chunk(narrow[n].x, narrow[n].y), wide(2 * n + 1) = widen_chunk(narrow[n].z, narrow[n].w);
    } else {
#pragma unroll
      for (int n = 0; n < PANEL; ++n) wide(n) = {};
    }
  }
}

INLINE void publish_widened(Mbarrier& full) {
  fence_async_proxy();
  sync_warp();
  full.arrive_for_warp();
}

{% if tiling.has_value_buffer %}
// The buffer is free once the previous tile's values have been added.
INLINE void widen_tile(const Tile& tile, Ring ring) {
  shared().full[ring.stage].wait(ring.parity);
  {% for part, held in tiling.stage_parts.items() if held.is_widened %}
  shared().{{ part }}empty[(ring.stage ? ring.stage : STAGES) - 1].wait(ring.parity ^ !ring.stage);
  widen_panels<KeyTile, ValueTile, {{ held.panels.start }}, {{ held.panels.stop }}, 1>(keys_in(ring.stage), values_in(ring.stage), tile);
  publish_widened(shared().{{ part }}full[ring.stage]);
  {% endfor %}
  shared().empty[ring.stage].arrive_for_warp();
}
{% else %}
// A narrow panel's second half goes to the free panel behind it. The same thread then widens the first half over the narrow one.
template <class Layout, int FIRST, int END> INLINE void widen_in_place(u8* memory, const Tile& tile) {
  static_assert(FIRST % 2 == 0, "a narrow panel belongs to one part of a stage");
  widen_panels<NarrowTile, Layout, FIRST + 1, END, 2>(memory, memory, tile);
  widen_panels<NarrowTile, Layout, FIRST, END, 2>(memory, memory, tile);
}

INLINE void widen_tile(const Tile& tile, Ring ring) {
  {% for part, held in tiling.stage_parts.items() if held.is_widened %}
    {% set memory, layout = ("values_in", "ValueTile") if held.of_values else ("keys_in", "KeyTile") %}
  shared().{{ part }}landed[ring.stage].wait(ring.parity);
  widen_in_place<{{ layout }}, {{ held.panels.start }}, {{ held.panels.stop }}>({{ memory }}(ring.stage), tile);
  publish_widened(shared().{{ part }}full[ring.stage]);
  {% endfor %}
}
{% endif %}

INLINE void widen_listed(Ring& ring) {
#pragma unroll 1
  for (int i = 0; i < shared().listed; ++i) {
    const Segment& s = shared().segments[i];
#pragma unroll 1
    for (int index = s.begin; index < s.end; ++index, ring.advance()) widen_tile(tile_of(s, index), ring);
  }
}

// Widening has zeroed the out-of-range tokens.
INLINE bool needs_patch(const Tile&) { return false; }
INLINE void patch_tile(const Tile&, int) {}
