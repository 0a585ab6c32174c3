{# These macros define products of 64 rows, `n` columns and a depth of 32 bytes. `type` is f16, bf16 or e4m3, and only the
   first two can be transposed. A kernel calls a macro once for each type and width that it multiplies, after
   ptx/wgmma.cuh. #}
{% macro placeholders(first, count) %}{{ "{" }}{% for i in range(first, first + count) %}%{{ i }}{{ ", " if not loop.last }}{% endfor %}{{ "}" }}{% endmacro %}
{% macro accumulators(n, constraint) %}{% for i in range(n // 2) %}"{{ constraint }}f"(c[{{ i // 4 }}][{{ i % 4 }}]){{ ", " if not loop.last }}{% endfor %}{% endmacro %}
{# The instruction adds the offset and the high word itself, or the compiler would hold every step's descriptor in registers. #}
{% macro descriptor(name, operand) %}.reg .b64 {{ name }}; add.u32 low, %{{ operand }}, %{{ operand + 1 }}; mov.b64 {{ name }}, {low, {{ "0x%x" % (1024 // 16 + 2 ** 30) }}};{% endmacro %}
{% macro opcode(n, type) %}wgmma.mma_async.sync.aligned.m64n{{ n }}k{{ 32 if type == "e4m3" else 16 }}.f32.{{ type }}.{{ type }} {{ placeholders(0, n // 2) }}{% endmacro %}

{% macro from_shared(n, type) %}
// Starts c = a bᵀ or c += a bᵀ, with a and b in shared memory.
template <> struct WgmmaFromShared<{{ type }}, {{ n }}> {
  template <bool ADDS, int A_OFFSET, int B_OFFSET, int A_TRANSPOSED, int B_TRANSPOSED>
  static INLINE void start(float (&c)[{{ n // 8 }}][4], u32 a, u32 b) {
{% for constraint in "=", "+" %}
    {{ "if constexpr (!ADDS)" if loop.first else "else" }}
      asm volatile("{ .reg .b32 low; {{ descriptor("a", n // 2) }} {{ descriptor("b", n // 2 + 2) }} "
                   "{{ opcode(n, type) }}, a, b, {{ loop.index0 }}, 1, 1{{ ", %%%d, %%%d" % (n // 2 + 4, n // 2 + 5) if type != "e4m3" }}; }"
                   : {{ accumulators(n, constraint) }}
                   : "r"(a), "n"(A_OFFSET / 16), "r"(b), "n"(B_OFFSET / 16), "n"(A_TRANSPOSED), "n"(B_TRANSPOSED) : "memory");
{% endfor %}
  }
};
{% endmacro %}

{% macro from_registers(n, type) %}
// Starts c = a bᵀ or c += a bᵀ, with a in registers and b in shared memory.
template <> struct WgmmaFromRegisters<{{ type }}, {{ n }}> {
  template <bool ADDS, int B_OFFSET, int B_TRANSPOSED> static INLINE void start(float (&c)[{{ n // 8 }}][4], const u32 (&a)[4], u32 b) {
{% for constraint in "=", "+" %}
    {{ "if constexpr (!ADDS)" if loop.first else "else" }}
      asm volatile("{ .reg .b32 low; {{ descriptor("b", n // 2 + 4) }} "
                   "{{ opcode(n, type) }}, {{ placeholders(n // 2, 4) }}, b, {{ loop.index0 }}, 1, 1{{ ", %%%d" % (n // 2 + 6) if type != "e4m3" }}; }"
                   : {{ accumulators(n, constraint) }}
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b), "n"(B_OFFSET / 16), "n"(B_TRANSPOSED) : "memory");
{% endfor %}
  }
};
{% endmacro %}
