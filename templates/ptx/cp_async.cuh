// Copies `size` bytes and fills the rest of the {{ copy_bytes }} with zeros.
INLINE void copy_async(u32 to, const void* from, u32 size) {
  asm volatile("cp.async.{{ 'cg' if copy_bytes == 16 else 'ca' }}.shared.global.L2::128B [%0], [%1], {{ copy_bytes }}, %2;"
               ::"r"(to), "l"(from), "r"(size) : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING> INLINE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }
