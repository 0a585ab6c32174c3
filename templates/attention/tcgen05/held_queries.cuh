{# With small tiles, reading q from shared memory would take longer than multiplying it. It moves to tensor memory. #}
{% from "ptx/tcgen05_moves.cuh" import store %}
{{ store("store_query_step", "u32", 8) }}
// Call this after the barrier that follows the staging of the queries.
INLINE void hold_queries(u32 lanes) {
#pragma unroll 2
  for (u32 chunk = 0; chunk < QUERY_CHUNKS; chunk += 2) {
    const auto read = [&](u32 at) { return *reinterpret_cast<const uint4*>(shared().queries + QueryTile::chunk(own_row(0), at)); };
    const uint4 a = read(chunk), b = read(chunk + 1);
    store_query_step(lanes + FIRST_QUERIES + 4 * chunk, {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w});
  }
  await_tensor_stores();
  fence_before_sync();
  shared().queries_ready.arrive();
}
