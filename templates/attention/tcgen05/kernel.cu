// {{ shape.op }} attention on {{ tiling.family }}, for {{ arch }}
{% for part in ["common/base", "common/numbers", "ptx/math", "ptx/pairs", "ptx/memory", "ptx/sync", "ptx/grid_dependency", "ptx/cp_async", "ptx/mbarrier", "ptx/tma", "ptx/warpgroup", "ptx/tcgen05"] %}
{% include part ~ ".cuh" %}

{% endfor %}
constexpr int SHARED_ALIGNMENT = 1024;  // the period of the swizzle
INLINE void publish_operands();

{% include "attention/common.cuh" %}
// After the workers come the producer's warps, and then one for each product.
constexpr int KEY_WARP = WARPS + {{ tiling.producer_warps }}, VALUE_WARP = KEY_WARP + 1;
static_assert(THREADS > 32 * VALUE_WARP && THREADS % WARPGROUP == 0, "whole warpgroups trade registers");
INLINE u32 role() { return uniform(warp()); }

// The first product warp to read a tile's values mends them.
constexpr int MENDERS = 32;
INLINE u32 mender() { return lane(); }
INLINE void sync_menders() { sync_warp(); }

{% include "attention/pipeline/producer.cuh" %}

{% include "attention/tcgen05/columns.cuh" %}

{% if tiling.holds_queries %}
{% include "attention/tcgen05/held_queries.cuh" %}

{% endif %}
{% include "attention/tcgen05/products.cuh" %}

{% include "attention/tcgen05/workers.cuh" %}

INLINE void set_up_barriers() {
#pragma unroll
  for (int stage = 0; stage < STAGES; ++stage) {
    shared().filled[stage].init(FILLERS), shared().emptied[stage].init(1);
{% if tiling.parts_values %}
    shared().values_filled[stage].init(FILLERS), shared().values_emptied[stage].init(1);
{% endif %}
  }
  shared().queries_ready.init(WORKERS);
#pragma unroll
  for (int team = 0; team < TEAMS; ++team) {
    shared().scores_ready[team].init(1), shared().weights_ready[team].init(WARPGROUP), shared().values_added[team].init(1);
    if (team < SCORE_BUFFERS) shared().scores_taken[team].init(WARPGROUP);
  }
  fence_async_proxy();  // for TMA and the commits; the emulator cannot see it, as its barriers are not in memory
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
{{ entry }}(const __grid_constant__ Params p{% for map in tiling.tensor_maps %}, const __grid_constant__ TensorMap {{ map }}{% endfor %}) {
  if (is_storing_launch(p)) return await_previous_kernel(), store_new_tokens(p);
{% if tiling.merges_apart %}
  if (p.merging) return await_previous_kernel(), merge_noted(p);
{% endif %}
  if (thread() == WORKERS) {
{% for map in tiling.tensor_maps %}
    prefetch_map({{ map }});
{% endfor %}
    set_up_barriers();
  }
  await_previous_kernel();
{% if tiling.merges_apart %}
  clear_notes(p);
{% endif %}
  const Survey survey = survey_requests(p);
  Cursor cursor = find_share(p, survey);
  Ring ring;
  if (role() < WARPS) {
{% if tiling.trades_registers %}
    claim_registers<{{ tiling.worker_registers }}>();
{% endif %}
    // Only now, or a block that waits for the previous kernel could hold memory that one of that kernel's still needs.
    if (role() == 1) allocate_tensor_memory<TENSOR_COLUMNS>(shared().tensor_memory);
    if (role() > 0) fill_idle_rows(p, survey.requests, warp() - 1, WARPS - 1);
    for (u32 parity = 1;; sync_list()) {
      if (role() == 0) list_segments(p, cursor);
      sync_list();
      weigh_listed(p, ring, parity);
      cursor = shared().cursor;
      if (is_done(cursor)) break;
    }
    fence_before_sync();
    sync_workers();
    fence_after_sync();
    if (role() == 1) free_tensor_memory<TENSOR_COLUMNS>(shared().tensor_memory);
    return;
  }
{% if tiling.gathers %}
  if (role() < KEY_WARP) {
  {% if tiling.trades_registers %}
    shed_registers<{{ tiling.producer_registers }}>();
  {% endif %}
    return for_each_list([&] { produce_listed(p, ring); });
  }
{% endif %}
{% if tiling.trades_registers %}
  shed_registers<{{ tiling.product_registers }}>();
{% endif %}
  Parities parities;
  for_each_list([&] {
{% if not tiling.gathers %}
    if (role() < KEY_WARP) produce_listed(p, {{ tiling.tensor_maps | join(", ") }}, ring);
{% endif %}
    if (role() == KEY_WARP) multiply_keys(p, ring, parities);
    if (role() == VALUE_WARP) multiply_values(p, ring, parities);
  });
}
