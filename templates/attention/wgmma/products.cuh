{# The two products of a tile, by one warpgroup. The emulator cannot see a missing wgmma_fence, but ptxas reports one. #}
// The same in all lanes as far as the compiler can tell, so that descriptors stay in uniform registers.
INLINE u32 warpgroup() { return __shfl_sync(ALL_LANES, threadIdx.x / 128, 0); }

INLINE Scores multiply_keys(u32 group, const u8* keys) {
  const u64 q = matrix_descriptor(shared_address(shared().queries) + group % (ROW_WARPS / 4) * 64 * 128, 16);
  const u64 k = matrix_descriptor(shared_address(keys), 16);
  Scores scores;
  wgmma_fence();
  wgmma_set(scores.x[0], q, k);
#pragma unroll
  for (int step = 1; step < KEY_PADDED / 16; ++step)
    wgmma_add(scores.x[0], advance_descriptor(q, step / 4 * QueryTile::PANEL_BYTES + step % 4 * 32),
              advance_descriptor(k, step / 4 * KeyTile::PANEL_BYTES + step % 4 * 32));
  wgmma_commit();
  wgmma_wait<0>();
  pin(scores.x[0]);
  return scores;
}

INLINE void add_values(u32 group, Output& output, const Weights& weights, const u8* values) {
  const u32 first_panel = group / (ROW_WARPS / 4) * (WARP_COLUMNS / 64);
  const u64 v = matrix_descriptor(shared_address(values) + first_panel * ValueTile::PANEL_BYTES, ValueTile::PANEL_BYTES);
  pin(output.x[0]);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < TILE / 16; ++step) wgmma_add(output.x[0], weights.x[step][0], advance_descriptor(v, step * 16 * 128));
  wgmma_commit();
  wgmma_wait<0>();
  pin(output.x[0]);
}
{% if t.shares_weights %}

// Values this wide take two warpgroups. The first alone works the weights out, and hands them over lane to lane.
INLINE void give_weights(const Weights& weights, u32 parity) {
  shared().weights_emptied.wait(parity ^ 1);
#pragma unroll
  for (int step = 0; step < TILE / 16; ++step) {
    const u32 (&x)[4] = weights.x[step][0];
    shared().weights[step][threadIdx.x] = {x[0], x[1], x[2], x[3]};
  }
  if (lane() % 4 == 0) for_own_rows([&](int row) { shared().corrections[own_row(row)] = weights.correction[row]; });
  shared().weights_filled.arrive();
}

INLINE Weights take_weights(u32 parity) {
  Weights weights;
  shared().weights_filled.wait(parity);
#pragma unroll
  for (int step = 0; step < TILE / 16; ++step) {
    const uint4 given = shared().weights[step][threadIdx.x - 128];
    u32 (&x)[4] = weights.x[step][0];
    x[0] = given.x, x[1] = given.y, x[2] = given.z, x[3] = given.w;
  }
  for_own_rows([&](int row) { weights.correction[row] = shared().corrections[own_row(row)]; });
  shared().weights_emptied.arrive();
  return weights;
}
{% endif %}
