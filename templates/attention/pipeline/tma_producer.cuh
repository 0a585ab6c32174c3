{# One warp feeds the ring with TMA. Each lane looks up one box of tokens, which never crosses a page. #}
constexpr int BOX = {{ tiling.box_tokens }};
static_assert(BOX >= 8 && TILE / BOX <= 32, "a box is whole periods of the swizzle, and has a lane");
constexpr int PRODUCER_ARRIVALS = 1;  // This many threads arrive at a stage's full barrier.

{% if tiling.widens_boxes %}
// An 8-bit tile that is widened in place lands in every other panel, as would the top of a tile of twice its height.
using NarrowTile = Swizzled<2 * TILE, PANEL_WIDTH>;

{% endif %}
// The whole warp calls this, with the page and the first token of each lane's box. One lane starts all copies, since TMA
// takes its operands from uniform registers. Page −1 is outside the tensor, so it arrives as zeros. A broadcast axis has
// one entry in the map.
template <class Layout, int FIRST_PANEL, int END_PANEL>
INLINE void copy_boxes(const Params& p, const Item& item, const TensorMap& map, const i64 (&strides)[3], int page,
    int token, u8* memory, Mbarrier& full) {
  const int mapped_head = uniform(strides[2] ? kv_head(item) : 0);
{% if shape.packed_keys %}
  const int mapped_page = is_page(p, page) ? 0 : -1, mapped_token = page + token;
{% else %}
  const int mapped_page = !is_page(p, page) ? -1 : strides[0] ? page : 0, mapped_token = token_in_page(token);
{% endif %}
#pragma unroll 4
  for (int box = 0; box < TILE / BOX; ++box) {
    const int box_page = __shfl_sync(ALL_LANES, mapped_page, box), box_token = __shfl_sync(ALL_LANES, mapped_token, box);
    if (!is_elected()) continue;
#pragma unroll
    for (int panel = FIRST_PANEL; panel < END_PANEL; ++panel)
      copy_box(shared_address(memory) + panel * Layout::PANEL_BYTES + box * BOX * PANEL_WIDTH, map, panel * PANEL_WIDTH * 8 / STORED_BITS,
               box_token, mapped_head, box_page, full);
  }
}

INLINE void produce_listed(const Params& p, const TensorMap& keys,
    {{ "const TensorMap& values, " if not shape.values_in_keys }}Ring& ring) {
#pragma unroll 1
  for (int i = 0; i < shared().listed; ++i) {
    const Segment& s = shared().segments[i];
#pragma unroll 1
    for (int index = s.begin; index < s.end; ++index, ring.advance()) {
      const Tile tile = tile_of(s, index);
      const int token = tile.start + lane() * BOX;
      const bool live = lane() < TILE / BOX && token + BOX > tile.low && token < tile.high;
      const int page = live ? page_of(p, s.index, token) : -1;
      if (i == 0 && index == s.begin) await_first_queries();
{% for part, held in tiling.stage_parts.items() if held.is_copied %}
      Mbarrier& {{ part }}full = shared().{{ part }}{{ "landed" if held.is_widened else "full" }}[ring.stage];
  {% if loop.first or not tiling.frees_whole_stages %}
      shared().{{ "values_" if tiling.frees_whole_stages else part }}empty[ring.stage].wait(ring.parity ^ 1);
  {% endif %}
      if (is_elected()) {{ part }}full.arrive_expecting({{ held.copied_panels | length }} * TILE * PANEL_WIDTH);
      sync_warp();  // Without this, a lane could lag a lap and miss its phase. Lanes keep step in the emulator, so the emulator cannot see that.
  {% set map, layout, strides = ("values", "ValueTile", "v_strides") if held.of_values else ("keys", "KeyTile", "k_strides") %}
      copy_boxes<{{ "NarrowTile" if held.is_widened else layout }}, {{ held.copied_panels.start }}, {{ held.copied_panels.stop }}>(p, s, {{ map }}, p.{{ strides }}, page, token, {{ map }}_in(ring.stage), {{ part }}full);
{% endfor %}
    }
  }
}
