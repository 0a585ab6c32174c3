{# Renders a user's variant, from xqajit.ops.variant.lowering. Needs numbers.cuh, ptx/math.cuh, ptx/memory.cuh and Params. #}
{% include "variant/arithmetic.cuh" %}
{% if shape.variant.types %}

struct Brain { u16 bits; };  // This is a bfloat16.
template <class T> INLINE T widened(T x) { return x; }
INLINE float widened(f16 x) { return to_float(x); }
INLINE float widened(Brain x) { return __uint_as_float(u32(x.bits) << 16); }

// This is a place in an array, after some of its indices. One that is not `inside` reads as 0.
template <class T> struct Place {
  const u8* address;
  bool inside;
};

template <class T> INLINE Place<T> start_of(const Params& p, int array) { return {p.variant_arrays[array], true}; }
template <class T, class Index> INLINE Place<T> along(Place<T> first, Index index, const Params& p, int axis) {
  const bool inside = sizeof(Index) == 4 ? u32(index) < u32(p.variant_sizes[axis]) : u64(index) < u64(p.variant_sizes[axis]);
  return {stepped_wide(first.address, u32(index), p.variant_strides[axis]), bool(first.inside & inside)};
}

// As an unsigned number, a negative index in range is larger than the index that it stands for.
template <class T> INLINE Place<T> along_either_end(Place<T> first, int index, const Params& p, int axis) {
  return along(first, min(u32(index), u32(index) + u32(p.variant_sizes[axis])), p, axis);
}
template <class T> INLINE Place<T> along_either_end(Place<T> first, i64 index, const Params& p, int axis) {
  return along(first, index < 0 ? index + p.variant_sizes[axis] : index, p, axis);
}
template <class T> INLINE auto read(Place<T> place) {
  __builtin_assume(__isGlobal(place.address));
  return widened(place.inside ? *reinterpret_cast<const T*>(place.address) : T{});
}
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
