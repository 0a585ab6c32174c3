// {{ shape.op }} attention on {{ tiling.family }}, for {{ arch }}
{% include "common/base.cuh" %}

{% include "common/numbers.cuh" %}

{% include "ptx/math.cuh" %}

{% include "ptx/sync.cuh" %}

{% include "ptx/mbarrier.cuh" %}

{% include "ptx/tma.cuh" %}

{% include "ptx/wgmma.cuh" %}

{% include "attention/common.cuh" %}

{% include "attention/wgmma/producer.cuh" %}

{% include "attention/wgmma/mend.cuh" %}

{% include "attention/wgmma/products.cuh" %}

{% if tiling.shares_weights %}
{% include "attention/wgmma/handover.cuh" %}

{% endif %}
{% include "attention/wgmma/consumer.cuh" %}

// The workers and the producer meet when a list of segments is ready, and again when it is spent.
INLINE void sync_list() { barrier<2, WORKERS + 32>(); }

extern "C" __global__ void __launch_bounds__(THREADS, 1)
{{ entry }}(const __grid_constant__ Params p,
    const __grid_constant__ TensorMap keys{{ ", const __grid_constant__ TensorMap values" if not shape.values_in_keys }}) {
  Cursor cursor = find_share(p);
  const u32 group = warpgroup();
  Ring ring;
  if (group == WORKERS / 128) {
{% if threads > 256 %}
    shed_registers<56>();
{% endif %}
    if (warp() > WARPS) return;
    if (lane() == 0) {
      prefetch_map(keys);
{% if not shape.values_in_keys %}
      prefetch_map(values);
{% endif %}
#pragma unroll
      for (int stage = 0; stage < STAGES; ++stage) shared().filled[stage].init(1), shared().emptied[stage].init(WARPS);
{% if tiling.shares_weights %}
      shared().weights_filled.init(128), shared().weights_emptied.init(128);
{% endif %}
      fence_async_proxy();  // for TMA; the emulator cannot see it, as its barriers are not in memory
    }
    while (true) {
      list_segments(p, cursor);
      sync_list();
      produce_listed(p, keys, {{ "values, " if not shape.values_in_keys }}ring);
      cursor = shared().cursor;
      if (share_is_done(p, cursor)) return;
      sync_list();
    }
  } else {
{% if threads > 256 %}
    claim_registers<224>();
{% endif %}
    fill_idle_rows(p, warp(), WARPS);
    while (true) {
      sync_list();
      consume_listed(p, group, ring);
      if (share_is_done(p, shared().cursor)) return;
      sync_list();
    }
  }
}
