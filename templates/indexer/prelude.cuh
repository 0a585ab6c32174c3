{# The kernels of index_scores and top_slots both begin with this. #}
{% include "common/base.cuh" %}

{% include "ptx/grid_dependency.cuh" %}

{% include "ptx/sync.cuh" %}

constexpr int THREADS = {{ threads }}, WARPS = THREADS / 32;

// The index is read anew at each use. Otherwise all that follows from it would hold registers through the main loops.
INLINE u32 thread() { return fresh_thread_index(); }
{% include "common/lanes.cuh" %}
