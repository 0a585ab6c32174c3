{# All that the families share, in order of dependence. docs/kernel.md has a map. #}
{% for part in [
  "shape", "block", "layout/" ~ tiling.layout,
  "tokens/" ~ shape.tokens.name, "formats/%s/format" % shape.cache.template, "shared", "table_check",
  "schedule/survey", "schedule/seats", "schedule/shares", "schedule/list",
  "gaps", "drafts" if shape.draft_mask else not shape.tokens.scattered and "ranges",
  shape.rope_style != "none" and "rope", shape.append and "append",
  "variant", "queries", "logits", "softmax", "results", "idle_rows",
  "merge/partials", "merge/second_launch" if tiling.merges_apart else "merge/last_arrival",
  "store_" ~ tiling.store, "epilogue",
] if part %}
{% include "attention/%s.cuh" % part %}

{% endfor %}
