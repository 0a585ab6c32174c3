{% set fast = {"exp2": "ex2.approx.ftz", "log2": "lg2.approx.ftz", "reciprocal": "rcp.approx.ftz", "tanh": "tanh.approx"} %}
{% for name, instruction in fast.items() %}
INLINE float {{ name }}_fast(float x) {
  float y;
  asm("{{ instruction }}.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}
{% endfor %}
