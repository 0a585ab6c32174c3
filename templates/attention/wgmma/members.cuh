{# Gives the wgmma family's members of the struct Shared. #}
{% macro buffers() %}
  {% if tiling.shares_weights %}
  uint4 weights[TILE / 16][WARPGROUP];
  float corrections[ROWS];
  {% endif %}
{% endmacro %}
{% macro barriers() %}
  Mbarrier full[STAGES], empty[STAGES];
  {% if tiling.separate_v_barriers %}
  Mbarrier values_full[STAGES], values_empty[STAGES];
  {% endif %}
  {% if tiling.shares_weights %}
  Mbarrier weights_full, weights_empty;
  {% endif %}
{% endmacro %}
