{# A real value is the stored one times its KV head's scale. Needs WIDENING_LOSS. #}
{% from "common/scale.cuh" import scale %}
{% for name, side in [("key", "k"), ("value", "v")] %}

INLINE float {{ name }}_scale(const Params& p, const Item& item) {
  return {{ scale(side ~ "_scale", "item.index * p.%s_scale_step + kv_head(item)" % side) }};
}
INLINE float {{ name }}_factor(const Params& p, const Item& item) { return WIDENING_LOSS * {{ name }}_scale(p, item); }
INLINE float2 {{ name }}s_as_stored(const Params& p, const Item& item, float2 real) {
  const float scale = {{ name }}_scale(p, item);
  return {unscale(real.x, scale), unscale(real.y, scale)};
}
{% endfor %}
