{% set stores_may_collide = true %}{# Some runtimes send all padding to one slot. #}
{% include "common/base.cuh" %}

{% include "ptx/grid_dependency.cuh" %}

{% include "common/numbers.cuh" %}

{% include "common/runs.cuh" %}
