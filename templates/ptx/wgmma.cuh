{% macro placeholders(first, count) %}{{ "{" }}{% for i in range(first, first + count) %}%{{ i }}{{ ", " if not loop.last }}{% endfor %}{{ "}" }}{% endmacro %}
{% macro accumulators(n, constraint) %}{% for i in range(n // 2) %}"{{ constraint }}f"(c[{{ i // 4 }}][{{ i % 4 }}]){{ ", " if not loop.last }}{% endfor %}{% endmacro %}
{% set types_suffix = "k16.f32.%s.%s" % (math_dtype | cuda, math_dtype | cuda) %}
// A matrix in shared memory whose 128-byte rows are swizzled in groups of 8. This is a descriptor's low word.
INLINE u32 matrix_descriptor(u32 address, u32 panel_bytes) { return (address & 0x3ffff) >> 4 | panel_bytes >> 4 << 16; }
{# The instruction adds the offset and the high word itself, or the compiler would hold every step's descriptor in registers. #}
{% macro descriptor(name, operand) %}.reg .b64 {{ name }}; add.u32 low, %{{ operand }}, %{{ operand + 1 }}; mov.b64 {{ name }}, {low, {{ "0x%x" % (1024 // 16 + 2 ** 30) }}};{% endmacro %}

INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Emits nothing. It keeps the compiler from moving a use of the accumulators across a fence or a wait.
template <int N> INLINE void pin(float (&c)[N][4]) {
#pragma unroll
  for (int n = 0; n < N; ++n) asm volatile("" : "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])::"memory");
}
{% set n = tiling.warp_tokens %}
{% for name, constraint, keep in [("wgmma_set", "=", 0), ("wgmma_add", "+", 1)] %}

// c {{ "+=" if keep else "=" }} a bᵀ, both in shared memory.
template <int A_OFFSET, int B_OFFSET> INLINE void {{ name }}(float (&c)[{{ n // 8 }}][4], u32 a, u32 b) {
  asm volatile("{ .reg .pred keep; .reg .b32 low; setp.ne.b32 keep, {{ keep }}, 0; {{ descriptor("a", n // 2) }} {{ descriptor("b", n // 2 + 2) }} "
               "wgmma.mma_async.sync.aligned.m64n{{ n }}{{ types_suffix }} {{ placeholders(0, n // 2) }}, a, b, keep, 1, 1, 0, 0; }"
               : {{ accumulators(n, constraint) }}
               : "r"(a), "n"(A_OFFSET / 16), "r"(b), "n"(B_OFFSET / 16) : "memory");
}
{% endfor %}
{% set n = tiling.warp_columns %}

// c += a b, with a in registers.
template <int B_OFFSET> INLINE void wgmma_add(float (&c)[{{ n // 8 }}][4], const u32 (&a)[4], u32 b) {
  asm volatile("{ .reg .pred keep; .reg .b32 low; setp.ne.b32 keep, 1, 0; {{ descriptor("b", n // 2 + 4) }} "
               "wgmma.mma_async.sync.aligned.m64n{{ n }}{{ types_suffix }} {{ placeholders(0, n // 2) }}, {{ placeholders(n // 2, 4) }}, b, keep, 1, 1, 1; }"
               : {{ accumulators(n, "+") }}
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b), "n"(B_OFFSET / 16) : "memory");
}

template <int COUNT> INLINE void shed_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> INLINE void claim_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
