{# Includes all that the kernel families share, in order of dependence. docs/kernel.md has a map. #}
{% if shape.cache.needs_widening or tiling.packs_partials %}
{% include "common/f16_range.cuh" %}

{% endif %}
{% for part in [
  "shape", "new_tokens", "block", "layout/" ~ tiling.layout,
  (shape.tokens.grouped or shape.joins_prefixes) and "prefixes/carried",
  "tokens/" ~ shape.tokens.name, "formats/%s/format" % shape.cache.template, "shared", "table_check", "offset_order",
  tiling.family == "mma" and shape.has_table_rows and "mma/prefetch",
  "schedule/stream_k", "schedule/%s/survey" % tiling.schedule, "schedule/%s/division" % tiling.schedule, "schedule/list",
  "gaps", "drafts" if shape.draft_mask and not shape.tokens.grouped else not shape.tokens.scattered and "ranges",
  shape.rope_style != "none" and "rope", "append", "store_first",
  "variant", "queries", "logits", "softmax", "results", "prefixes/covers" if shape.tokens.grouped else "idle_rows",
  shape.joins_prefixes and "prefixes/join",
  "merge/partials", "merge/second_launch" if tiling.separate_merge_launch else "merge/last_arrival",
  "row_stats", "store_" ~ tiling.store, "epilogue",
] if part %}
{% include "attention/%s.cuh" % part %}

{% endfor %}
