{# Gives the tcgen05 family's members of the struct Shared. #}
{% macro buffers() %}
{% endmacro %}
{% macro barriers() %}
  {% include "attention/pipeline/members.cuh" %}
  Mbarrier queries_ready, scores_ready[SOFTMAX_GROUPS], scores_taken[{{ tiling.score_buffers }}], weights_ready[SOFTMAX_GROUPS], values_added[SOFTMAX_GROUPS];
  u32 tensor_memory;
{% endmacro %}
