{# MLA's 8-bit keys go round the ring, and its widened values have one buffer. Each warpgroup takes its half of that, and gives
   it back, by itself, so that one half is widened during the other's product. Only the first warpgroup reads the keys. #}
INLINE void receive_keys(u32 group, const Tile&, Ring ring) { (group ? shared().right_full : shared().full)[ring.stage].wait(ring.parity); }
INLINE void start_stage_scores(u32 group, Scores& scores, Ring ring) { start_scores(group, scores, keys_in(ring.stage)); }
INLINE void receive_values(u32, const Tile&, Ring ring) { shared().values_full[ring.stage].wait(ring.parity); }

INLINE void release_keys(u32 group, u32 stage) {
  if (group == 0) shared().empty[stage].arrive_for_warp();
}
INLINE void release_values(u32 group, u32 stage) {
  (group ? shared().right_empty : shared().values_empty)[stage].arrive_for_warp();
}

INLINE void pass_stage(u32, Ring) {}  // These tiles are never empty.
