{# Only two of MLA's stages fit, so each is held as briefly as it can be. Its left half has the first warpgroup's values, and
   its right half the second's and the rest of the keys. Each half arrives, and is given back, by itself. #}
INLINE void receive_keys(u32 group, const Tile& tile, Ring ring) {
  if (group) return;  // The handover tells the second warpgroup.
  shared().full[ring.stage].wait(ring.parity);
  if (!needs_patch(tile)) return;
  shared().right_full[ring.stage].wait(ring.parity);
  patch_tile(tile, ring.stage);
}

INLINE void start_stage_scores(u32 group, Scores& scores, Ring ring) {
  start_scores<0, WARP_COLUMNS>(group, scores, keys_in(ring.stage));
  shared().right_full[ring.stage].wait(ring.parity);
  start_scores<WARP_COLUMNS, KEY_PADDED>(group, scores, keys_in(ring.stage));
}

INLINE void receive_values(u32, const Tile&, Ring) {}
INLINE void release_keys(u32, u32) {}
INLINE void release_values(u32 group, u32 stage) {
  (group ? shared().right_empty : shared().empty)[stage].arrive_for_warp();
}

INLINE void pass_stage(u32, Ring) {}  // These tiles are never empty.
