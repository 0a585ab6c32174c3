{# The workers take a stage's keys and values from the producer, and give them back. #}
{% set values = "values_" if tiling.separate_v_barriers else "" %}
INLINE void receive_keys(u32 group, const Tile& tile, Ring ring) {
  shared().full[ring.stage].wait(ring.parity);
{% if not values %}
  if (group == 0) patch_tile(tile, ring.stage);
{% endif %}
}

INLINE void start_stage_scores(u32 group, Scores& scores, Ring ring) { start_scores(group, scores, keys_in(ring.stage)); }

INLINE void receive_values(u32 group, const Tile& tile, Ring ring) {
{% if values %}
  shared().values_full[ring.stage].wait(ring.parity);
  if (group == 0) patch_tile(tile, ring.stage);
{% elif tiling.overlaps_softmax %}
  // This returns at once, but keeps ptxas from moving the wait for a product above the exponentials.
  shared().full[ring.stage].wait(ring.parity);  // It orders nothing, so the emulator cannot see that it is needed.
{% endif %}
}

INLINE void release_keys(u32, u32 stage) {
{% if values and not tiling.frees_whole_stages %}
  shared().empty[stage].arrive_for_warp();
{% endif %}
}

INLINE void release_values(u32, u32 stage) {
  shared().{{ values }}empty[stage].arrive_for_warp();
}

// Gives back a stage that has arrived, without multiplying.
INLINE void pass_stage(u32 group, Ring ring) {
  sync_warp();  // No product holds the lanes together here, but the emulator cannot see that.
  release_keys(group, ring.stage), release_values(group, ring.stage);
}
