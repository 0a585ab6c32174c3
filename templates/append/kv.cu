{% from "common/indices.cuh" import index_at %}
{% from "common/scale.cuh" import scale %}
{% include "append/prelude.cuh" %}
{% if rope_style != "none" %}

{% include "common/rotation.cuh" %}
{% endif %}

using T = {{ dtype | cuda }};
using Stored = {{ kv_dtype | cuda }};
{{ params }}

{% include "common/head_groups.cuh" %}

// A token's groups of key heads come first, then those of its value heads.
extern "C" __global__ void __launch_bounds__({{ threads }}, 4) {{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  const Group group = this_group(p);
  const bool is_k = group.index < p.groups_per_token / 2;
  const int head = GROUP * (group.index - (is_k ? 0 : p.groups_per_token / 2));
  const int heads = group.exists ? p.heads - head : 0;

  const i64 head_stride = is_k ? p.k_strides[1] : p.v_strides[1];
  const T* token = is_k ? p.k + group.token * p.k_strides[0] : p.v + group.token * p.v_strides[0];
  Source source{token + head * head_stride, head_stride, heads{{ ", is_k" * (rope_style != "none") }}};
  {% if side_sizes is defined %}
  source.size = is_k ? {{ side_sizes[0] }} : {{ side_sizes[1] }};
  {% endif %}

  move_heads(p, source, [&] {
    Target target{};
    if (!group.exists) return target;
    const u64 slot = {{ index_at("slots", "group.token") }};
    {% if mrope %}
    note_positions(p, group.token, target);
    {% elif rope_style != "none" %}
    target.position = {{ index_at("positions", "group.token") }};
    {% endif %}
    if (slot >= p.capacity) return target;
    const i64 page = slot / p.page_size, offset = slot - page * p.page_size;
    const i64 stride = is_k ? p.k_cache_strides[2] : p.v_cache_strides[2];
    Stored* row = is_k ? p.k_cache + page * p.k_cache_strides[0] + offset * p.k_cache_strides[1]
                       : p.v_cache + page * p.v_cache_strides[0] + offset * p.v_cache_strides[1];
    target.first = row + head * stride, target.stride = stride, target.heads = heads;
    {% if quantized %}
    #pragma unroll
    for (int i = 0; i < GROUP; ++i)
      if (i < heads) target.scales[i] = is_k ? {{ scale("k_scale", "(head + i)") }}
                                             : {{ scale("v_scale", "(head + i)") }};
    {% endif %}
    return target;
  });
}
