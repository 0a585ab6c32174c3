{% macro placeholders(first, count) %}{{ "{" }}{% for i in range(first, first + count) %}%{{ i }}{{ ", " if not loop.last }}{% endfor %}{{ "}" }}{% endmacro %}
{% macro accumulators(n, constraint) %}{% for i in range(n // 2) %}"{{ constraint }}f"(c[{{ i // 4 }}][{{ i % 4 }}]){{ ", " if not loop.last }}{% endfor %}{% endmacro %}
{% set shape = "k16.f32.%s.%s" % (math_dtype | cuda, math_dtype | cuda) %}
// Describes a matrix in shared memory whose 128-byte rows are swizzled in groups of 8.
INLINE u64 matrix_descriptor(u32 address, u32 panel_bytes) {
  return u64((address & 0x3ffff) >> 4 | panel_bytes >> 4 << 16) | u64(1024 >> 4) << 32 | 1ull << 62;
}
INLINE u64 advance_descriptor(u64 descriptor, u32 bytes) { return descriptor + (bytes >> 4); }

INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> INLINE void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

// Emits nothing. It keeps the compiler from moving a use of the accumulators across a fence or a wait.
template <int N> INLINE void pin(float (&c)[N][4]) {
#pragma unroll
  for (int n = 0; n < N; ++n) asm volatile("" : "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])::"memory");
}
{% set n = t.warp_tokens %}
{% for name, constraint, keep in [("wgmma_set", "=", 0), ("wgmma_add", "+", 1)] %}

// c {{ "+=" if keep else "=" }} a bᵀ, both in shared memory.
INLINE void {{ name }}(float (&c)[{{ n // 8 }}][4], u64 a, u64 b) {
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, {{ keep }}, 0; wgmma.mma_async.sync.aligned.m64n{{ n }}{{ shape }} {{ placeholders(0, n // 2) }}, %{{ n // 2 }}, %{{ n // 2 + 1 }}, keep, 1, 1, 0, 0; }"
               : {{ accumulators(n, constraint) }}
               : "l"(a), "l"(b) : "memory");
}
{% endfor %}
{% set n = t.warp_columns %}

// c += a b, with a in registers.
INLINE void wgmma_add(float (&c)[{{ n // 8 }}][4], const u32 (&a)[4], u64 b) {
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, 1, 0; wgmma.mma_async.sync.aligned.m64n{{ n }}{{ shape }} {{ placeholders(0, n // 2) }}, {{ placeholders(n // 2, 4) }}, %{{ n // 2 + 4 }}, keep, 1, 1, 1; }"
               : {{ accumulators(n, "+") }}
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b) : "memory");
}

template <int COUNT> INLINE void shed_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> INLINE void claim_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
