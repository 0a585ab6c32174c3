{# Gives the mma family's members of the struct Shared. #}
{% macro buffers() %}
  {% if tiling.divides_head_dim and not tiling.holds_queries %}
  u8 partial_scores[{{ tiling.partial_score_bytes }}];
  {% endif %}
{% endmacro %}
{% macro barriers() %}
  {% if shape.has_table_rows or shape.tokens.scattered %}
  int prefetched_entries[{{ 5 if shape.has_table_rows else "WARPS" }}][32];  // Nothing reads these.
  {% endif %}
{% endmacro %}
