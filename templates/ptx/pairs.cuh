{# Computes on two floats in one instruction, on sm_100 and sm_103. #}
INLINE float2 both(float x) { return {x, x}; }
{% for name, instruction, inputs in [("add_pairs", "add.rn", "ab"), ("multiply_pairs", "mul.rn", "ab"), ("multiply_add_pairs", "fma.rn", "abc")] %}

INLINE float2 {{ name }}(float2 {{ inputs | join(", float2 ") }}) {
  float2 d;
  asm("{ .reg .b64 d, {{ inputs | join(", ") }}; {% for x in inputs %}mov.b64 {{ x }}, { %{{ 2 * loop.index }}, %{{ 2 * loop.index + 1 }} }; {% endfor %}"
      "{{ instruction }}.f32x2 d, {{ inputs | join(", ") }}; mov.b64 { %0, %1 }, d; }"
      : "=f"(d.x), "=f"(d.y) : {% for x in inputs %}"f"({{ x }}.x), "f"({{ x }}.y){{ ", " if not loop.last }}{% endfor %});
  return d;
}
{% endfor %}
