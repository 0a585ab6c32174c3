{# The mma family's part of the struct Shared. #}
{% macro buffers() %}
  {% if tiling.splits_keys and not tiling.holds_queries %}
  u8 partial_scores[{{ tiling.partial_score_bytes }}];
  {% endif %}
{% endmacro %}
{% macro barriers() %}
  {% if shape.has_table_rows %}
  int prefetched_entries[3][32];  // never read
  {% endif %}
{% endmacro %}
