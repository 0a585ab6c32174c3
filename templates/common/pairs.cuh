{# Computes on two 16-bit numbers in a word. Needs numbers.cuh. #}
template <class T> INLINE u32 multiply_add(u32 a, u32 b, u32 c);
{% for type in ["f16"] + ["bf16"] * ("bfloat16" in types) %}
template <> INLINE u32 multiply_add<{{ type }}>(u32 a, u32 b, u32 c) {
  asm("fma.rn.{{ type }}x2 %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(b), "r"(c));
  return a;
}
{% endfor %}
template <class T> INLINE u32 multiply(u32 a, u32 b) { return multiply_add<T>(a, b, 0x80008000); }  // The addend is −0.
