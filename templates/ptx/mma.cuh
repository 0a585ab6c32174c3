{# Wraps mma.sync, typed by its operands. #}
// Computes c += a bᵀ, for 16 rows, 8 columns and a depth of 32 bytes.
template <class T> INLINE void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1);
{% for type, depth in [("f16", 16), ("bf16", 16)] + [("e4m3", 32)] * arch.has_fp8_cvt %}

struct {{ type }};
template <> INLINE void mma<{{ type }}>(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm volatile("mma.sync.aligned.m16n8k{{ depth }}.row.col.f32.{{ type }}.{{ type }}.f32 { %0, %1, %2, %3 }, { %4, %5, %6, %7 }, { %8, %9 }, { %0, %1, %2, %3 };"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
{% endfor %}
