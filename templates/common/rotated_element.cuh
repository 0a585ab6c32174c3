{# Rotates one element, for a thread that does not hold its partner. Needs rotation.cuh. #}
{% macro rotated_element(style) %}
// `by_of` gives a pair's cosine and sine.
template <class T, class Rotation> INLINE float rotated_element(const T* head, int column, int pairs, Rotation by_of) {
  if (column >= 2 * pairs) return to_float(head[column]);
  {% if style == "neox" %}
  const int pair = column < pairs ? column : column - pairs, first = pair, second = pair + pairs;
  {% else %}
  const int pair = column / 2, first = 2 * pair, second = first + 1;
  {% endif %}
  const float2 turned = rotate(to_float(head[first]), to_float(head[second]), by_of(pair));
  return column == first ? turned.x : turned.y;
}
{% endmacro %}
