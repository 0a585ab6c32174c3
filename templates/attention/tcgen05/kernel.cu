// This is {{ shape.op }} attention on {{ tiling.family }}, for {{ arch }}. It is persistent and warp-specialised.
{% for part in ["common/base", "common/numbers", "ptx/math", "ptx/pairs", "ptx/memory", "ptx/sync", "ptx/grid_dependency", "ptx/cp_async", "ptx/mbarrier", "ptx/tma", "ptx/warpgroup", "ptx/tcgen05"] %}
{% include part ~ ".cuh" %}

{% endfor %}
constexpr int SHARED_ALIGNMENT = 1024;  // The swizzle repeats after this many bytes.
INLINE void publish_operands();

{% include "attention/common.cuh" %}
// After the workers come the producer's warps, and then an MMA warp for each of the two products.
constexpr int KEY_WARP = WARPS + {{ tiling.producer_warps }}, VALUE_WARP = KEY_WARP + 1;
static_assert(THREADS > 32 * VALUE_WARP && THREADS % WARPGROUP == 0, "whole warpgroups trade registers");
INLINE u32 warp_role() { return uniform(warp()); }

// The first MMA warp to read a tile's values zeroes its out-of-range tokens.
constexpr int PATCHING_THREADS = 32;
INLINE u32 patching_thread() { return lane(); }
INLINE void sync_patching_threads() { sync_warp(); }

{% include "attention/pipeline/producer.cuh" %}

{% include "attention/tcgen05/columns.cuh" %}

{% if tiling.holds_queries %}
{% include "attention/tcgen05/held_queries.cuh" %}

{% endif %}
{% include "attention/tcgen05/products.cuh" %}

{% include "attention/tcgen05/workers.cuh" %}

INLINE void set_up_barriers() {
  set_up_ring(1);
  shared().queries_ready.init(WORKERS);
#pragma unroll
  for (int group = 0; group < SOFTMAX_GROUPS; ++group) {
    shared().scores_ready[group].init(1), shared().weights_ready[group].init(WARPGROUP), shared().values_added[group].init(1);
    if (group < SCORE_BUFFERS) shared().scores_taken[group].init(WARPGROUP);
  }
  fence_async_proxy();  // TMA and the commits need this. Its barriers are not in memory, so the emulator cannot see it.
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
{{ entry }}(const __grid_constant__ Params p{% for map in tiling.tensor_maps %}, const __grid_constant__ TensorMap {{ map }}{% endfor %}) {
  if (is_storing_launch(p)) return await_previous_kernel(), store_new_tokens(p);
{% if tiling.separate_merge_launch %}
  if (p.merging) return await_previous_kernel(), merge_saved_segments(p);
{% endif %}
  if (thread() == WORKERS) {
{% for map in tiling.tensor_maps %}
    prefetch_map({{ map }});
{% endfor %}
    set_up_barriers();
  }
  await_previous_kernel();
{% if tiling.separate_merge_launch %}
  clear_saved_segments(p);
{% endif %}
  prefetch_bookkeeping(p);
  const Survey survey = survey_requests(p);
  Cursor cursor = find_share(p, survey);
  Ring ring;
  if (warp_role() < WARPS) {
{% if tiling.reallocates_registers %}
    claim_registers<{{ tiling.worker_registers }}>();
{% endif %}
    // The allocation follows the PDL wait. Otherwise this block could hold memory that the previous kernel still needs.
    if (warp_role() == 1) allocate_tensor_memory<TENSOR_COLUMNS>(shared().tensor_memory);
    if (warp_role() > 0) fill_idle_rows(p, survey.requests, warp() - 1, WARPS - 1);
    for (u32 parity = 1;; sync_list()) {
      if (warp_role() == 0) list_segments(p, cursor);
      sync_list();
      softmax_listed(p, ring, parity);
      cursor = shared().cursor;
      if (is_done(cursor)) break;
    }
    fence_before_sync();
    sync_workers();
    fence_after_sync();
    if (warp_role() == 1) free_tensor_memory<TENSOR_COLUMNS>(shared().tensor_memory);
    return;
  }
{% if tiling.gathers or tiling.widens_boxes %}
  if ({{ "warp_role() < KEY_WARP" if tiling.gathers else "is_widening_warp()" }}) {
  {% if tiling.reallocates_registers %}
    shed_registers<{{ tiling.producer_registers }}>();
  {% endif %}
    return for_each_list([&] { {{ "produce_listed(p, ring)" if tiling.gathers else "widen_listed(ring)" }}; });
  }
{% endif %}
{% if tiling.reallocates_registers %}
  shed_registers<{{ tiling.product_registers }}>();
{% endif %}
  Parities parities;
  for_each_list([&] {
{% if not tiling.gathers %}
    if (warp_role() < KEY_WARP) produce_listed(p, {{ tiling.tensor_maps | join(", ") }}, ring);
{% endif %}
    if (warp_role() == KEY_WARP) multiply_keys(p, ring, parities);
    if (warp_role() == VALUE_WARP) multiply_values(p, ring, parities);
  });
}
