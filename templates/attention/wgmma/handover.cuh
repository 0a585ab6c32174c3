{# Values wider than 256 take two warpgroups. Only the first computes the weights, and it hands them to the second lane by
   lane. #}
INLINE void give_weights(const Weights& weights, const Correction& correction, u32 parity) {
  shared().weights_empty.wait(parity ^ 1);
#pragma unroll
  for (int step = 0; step < TILE / 16; ++step) {
    const u32 (&x)[4] = weights.x[step][0];
    shared().weights[step][thread()] = {x[0], x[1], x[2], x[3]};
  }
  if (leads_row_in_warp()) for_own_rows([&](int row) { shared().corrections[own_row(row)] = correction.factor[row]; });
  shared().weights_full.arrive();
}

INLINE void take_weights(Weights& weights, Correction& correction, u32 parity) {
  shared().weights_full.wait(parity);
#pragma unroll
  for (int step = 0; step < TILE / 16; ++step) {
    const uint4 given = shared().weights[step][thread() - WARPGROUP];
    u32 (&x)[4] = weights.x[step][0];
    x[0] = given.x, x[1] = given.y, x[2] = given.z, x[3] = given.w;
  }
  bool moved = false;
  for_own_rows([&](int row) {
    correction.factor[row] = shared().corrections[own_row(row)];
    moved |= correction.factor[row] != 1.f;
  });
  correction.needed = __any_sync(ALL_LANES, moved);
  shared().weights_empty.arrive();
}
