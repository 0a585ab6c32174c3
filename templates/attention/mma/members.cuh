{# Gives the mma family's members of the struct Shared. #}
{% macro buffers() %}
  {% if tiling.divides_head_dim and not tiling.holds_queries %}
  u8 partial_scores[{{ tiling.partial_score_bytes }}];
  {% endif %}
{% endmacro %}
{% macro barriers() %}
  {% if shape.has_table_rows %}
  int prefetched_entries[5][32];  // Nothing reads these.
  {% endif %}
{% endmacro %}
