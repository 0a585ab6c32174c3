{# What every kernel with a state starts with. #}
{% include "common/base.cuh" %}

{% include "ptx/grid_dependency.cuh" %}

{% include "ptx/math.cuh" %}

{% include "ptx/memory.cuh" %}

{% include "ptx/sync.cuh" %}

{% include "common/numbers.cuh" %}

{% include "common/runs.cuh" %}

INLINE u32 thread() { return {{ "fresh_thread_index()" if rereads_thread | default(false) else "threadIdx.x" }}; }
{% include "common/lanes.cuh" %}

using T = {{ dtype | cuda }};
constexpr int THREADS = {{ threads }};
{{ params }}

{% include "recurrent/sequences.cuh" %}

{% include "recurrent/numbers.cuh" %}
