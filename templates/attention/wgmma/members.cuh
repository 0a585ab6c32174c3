{# Gives the wgmma family's members of the struct Shared. #}
{% macro buffers() %}
  {% if tiling.shares_weights %}
  uint4 weights[TILE / 16][WARPGROUP];
  float corrections[ROWS];
  {% endif %}
{% endmacro %}
{% macro barriers() %}
  {% include "attention/pipeline/members.cuh" %}
  {% if tiling.shares_weights %}
  Mbarrier weights_full, weights_empty;
  {% endif %}
{% endmacro %}
