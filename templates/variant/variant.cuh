{# Renders a user's variant, from xqajit.ops.variant.lowering. Needs numbers.cuh, ptx/math.cuh and Params. #}
{% include "variant/arithmetic.cuh" %}
{% if shape.variant.types %}

struct Brain { u16 bits; };  // This is a bfloat16.
template <class T> INLINE T widened(T x) { return x; }
INLINE float widened(f16 x) { return to_float(x); }
INLINE float widened(Brain x) { return __uint_as_float(u32(x.bits) << 16); }

// An index out of range leads to null, which reads as 0.
template <class T, class Index> INLINE const T* along(const T* first, Index index, const Params& p, int axis) {
  const bool inside = sizeof(Index) == 4 ? u32(index) < u32(p.variant_sizes[axis]) : u64(index) < u64(p.variant_sizes[axis]);
  return first && inside ? first + u32(index) * p.variant_strides[axis] : nullptr;
}
template <class T, class Index> INLINE const T* along_either_end(const T* first, Index index, const Params& p, int axis) {
  return along(first, index < 0 ? index + p.variant_sizes[axis] : index, p, axis);
}
template <class T> INLINE auto read(const T* address) { return widened(address ? *address : T{}); }
{% endif %}

// This holds the values that depend on the row alone.
struct VariantRow {
{% for value in variant.kept %}
  {{ value.type }} {{ value.name }};
{% endfor %}
};

INLINE VariantRow prepare_variant(const Params& p, int b, int h, int q) {
{% for value in variant.for_row %}
  {{ value.type }} const {{ value.name }} = {{ value.expression }};
{% endfor %}
  return { {{- variant.kept | map(attribute="name") | join(", ") -}} };
}

INLINE float apply_variant(const Params& p, const VariantRow& row, float score, int k) {
{% for value in variant.for_key %}
  {{ value.type }} const {{ value.name }} = {{ value.expression }};
{% endfor %}
{% set visible = (["score != -INF"] if shape.mask_dtype and variant.score else []) + ([variant.mask] if variant.mask else []) %}
{% if visible %}
  return {{ visible | join(" && ") }} ? {{ variant.score or "score" }} : -INF;
{% else %}
  return {{ variant.score }};
{% endif %}
}
