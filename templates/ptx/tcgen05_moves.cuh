{# A warp moves `count` words for each thread between registers and its 32 lanes of tensor memory. A thread takes its
   own lane. With `halves`, the warp takes 16 lanes, and its second half takes the columns after those of its first. #}
{% macro opcode(kind, count, halves) %}tcgen05.{{ kind }}.sync.aligned.{{ "16x32bx2" if halves else "32x32b" }}.x{{ count }}.b32{% endmacro %}
{% macro place(count, halves) %}[%{{ count }}]{{ ", %d" % count if halves }}{% endmacro %}
{% macro registers(count) %}{{ "{" }}{% for i in range(count) %}%{{ i }}{{ ", " if not loop.last }}{% endfor %}{{ "}" }}{% endmacro %}
{% macro operands(count, constraint) %}{% for i in range(count) %}"{{ constraint }}"(x[{{ i }}]){{ ", " if not loop.last }}{% endfor %}{% endmacro %}

{% macro load(name, count, halves=false) %}
INLINE void {{ name }}(float (&x)[{{ count }}], u32 address) {
  asm volatile("{{ opcode("ld", count, halves) }} {{ registers(count) }}, {{ place(count, halves) }};"
               : {{ operands(count, "=f") }} : "r"(address) : "memory");
}
{% endmacro %}

{% macro store(name, type, count, halves=false) %}
INLINE void {{ name }}(u32 address, const {{ type }} (&x)[{{ count }}]) {
  asm volatile("{{ opcode("st", count, halves) }} {{ place(count, halves) }}, {{ registers(count) }};"
               ::{{ operands(count, "f" if type == "float" else "r") }}, "r"(address) : "memory");
}
{% endmacro %}

{# Stores 16 rows by 8 words, which the warp holds as mma.sync holds its left operand. #}
{% macro store_fragment(name) %}
INLINE void {{ name }}(u32 address, const u32 (&x)[4]) {
  asm volatile("tcgen05.st.sync.aligned.16x128b.x2.b32 [%4], {{ registers(4) }};" ::{{ operands(4, "r") }}, "r"(address) : "memory");
}
{% endmacro %}
