{% from "common/indices.cuh" import index_at %}
{% include "common/base.cuh" %}

{% include "ptx/grid_dependency.cuh" %}

{% include "common/numbers.cuh" %}

{% include "common/runs.cuh" %}

{% include "common/rotation.cuh" %}

using T = {{ dtype | cuda }};
using Stored = T;
{{ params }}

{% include "common/head_groups.cuh" %}

// x holds each token's query, key and value heads in turn. A plain rotation has only the first kind.
extern "C" __global__ void __launch_bounds__({{ threads }}, 4) {{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  if (p.k) admit_next_kernel();  // A plain rotation's `out` may be part of a cache.
  const Group group = this_group(p);
  const u32 q_groups = (p.q_heads + GROUP - 1) / GROUP, kv_groups = (p.kv_heads + GROUP - 1) / GROUP;
  const bool is_q = group.index < q_groups, is_v = group.index >= q_groups + kv_groups;
  const int head = GROUP * (group.index - (is_q ? 0 : q_groups) - (is_v ? kv_groups : 0));
  const int heads = group.exists ? (is_q ? p.q_heads : p.kv_heads) - head : 0;
  const int head_in_x = head + (is_q ? 0 : p.q_heads) + (is_v ? p.kv_heads : 0);

  const Source source{p.x + group.token * p.x_strides[0] + head_in_x * p.x_strides[1], p.x_strides[1], heads, !is_v};
  move_heads(p, source, [&] {
    Target target{p.q + group.token * p.q_strides[0] + head * p.q_strides[1], p.q_strides[1], heads};
    if (!is_q) target = {(is_v ? p.v : p.k) + ((i64)group.token * p.kv_heads + head) * HEAD_SIZE, HEAD_SIZE, heads};
    {% if mrope %}
    if (group.exists && !is_v) note_positions(p, group.token, target);
    {% else %}
    if (group.exists && !is_v) target.position = {{ index_at("positions", "group.token") }};
    {% endif %}
    return target;
  });
}
