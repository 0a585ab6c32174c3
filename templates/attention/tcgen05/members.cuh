{# Gives the tcgen05 family's members of the struct Shared. #}
{% macro buffers() %}
{% endmacro %}
{% macro barriers() %}
  Mbarrier full[STAGES], empty[STAGES];
  {% if tiling.separate_v_barriers %}
  Mbarrier values_full[STAGES], values_empty[STAGES];
  {% endif %}
  Mbarrier queries_ready, scores_ready[SOFTMAX_GROUPS], scores_taken[{{ tiling.score_buffers }}], weights_ready[SOFTMAX_GROUPS], values_added[SOFTMAX_GROUPS];
  u32 tensor_memory;
{% endmacro %}
