{# Wraps tensor memory and its products. An address has the lane in its high half, and the column in its low half. Needs
   ptx/mbarrier.cuh. #}
constexpr u32 TENSOR_LANE = 1 << 16;

// One warp calls this, once in a block.
template <int COLUMNS> INLINE void allocate_tensor_memory(u32& address) {
  asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;" ::"r"(shared_address(&address)), "n"(COLUMNS) : "memory");
  asm volatile("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;");
}
template <int COLUMNS> INLINE void free_tensor_memory(u32 address) {
  asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(address), "n"(COLUMNS) : "memory");
}

// A barrier orders accesses to tensor memory only with one of these on each side.
INLINE void fence_before_sync() { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
INLINE void fence_after_sync() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

// Loaded registers may be used at once, but the memory may not be written before this.
INLINE void await_tensor_loads() { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); }
INLINE void await_tensor_stores() { asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory"); }

// Arrives once all products that this thread has started are done.
INLINE void commit_products(Mbarrier& done) {
  asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(shared_address(&done)) : "memory");
}

// Gives an operand type's number in an instruction descriptor. Its size decides the instruction's kind.
template <class T> struct OperandFormat;
{% for type, number in [("f16", 0), ("bf16", 1), ("e4m3", 0)] %}
template <> struct OperandFormat<struct {{ type }}> { static constexpr u32 NUMBER = {{ number }}; };
{% endfor %}

// This product has a depth of 32 bytes and float32 sums. B has a row of shared memory for each column, unless it is transposed.
template <class T, int M, int N, bool TRANSPOSED_B> struct Product {
  static_assert((M == 64 || M == 128) && N % 16 == 0 && N <= 256, "the shapes of one block");
  static constexpr u32 FORMAT = OperandFormat<T>::NUMBER;
  static constexpr u32 DESCRIPTOR = 1 << 4 | FORMAT << 7 | FORMAT << 10 | TRANSPOSED_B << 16 | N / 8 << 17 | M / 16 << 24;

  // To a matrix_descriptor it adds 1024 bytes between groups of 8 rows, the version, and the swizzle of 128 bytes.
  static INLINE u64 whole(u32 matrix) { return u64(1024 / 16 | 1 << 14 | 2 << 29) << 32 | matrix; }
{% for name, a, operand in [("from_shared", "%1", '"l"(whole(a))'), ("from_tensor_memory", "[%1]", '"r"(a)')] %}

  static INLINE void {{ name }}(u32 d, u32 a, u32 b, bool adds) {
  {% for kind, bytes in [("f16", 2), ("f8f6f4", 1)] %}
    if constexpr (sizeof(T) == {{ bytes }})
      asm volatile("{ .reg .pred p; setp.ne.u32 p, %4, 0; tcgen05.mma.cta_group::1.kind::{{ kind }} [%0], {{ a }}, %2, %3, p; }"
                   ::"r"(d), {{ operand }}, "l"(whole(b)), "r"(DESCRIPTOR), "r"(u32(adds)) : "memory");
  {% endfor %}
  }
{% endfor %}
};
