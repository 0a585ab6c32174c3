{% set line = ".L2::128B" if copies_whole_lines | default(true) else "" %}
// Copies `size` bytes and fills the rest of the WIDTH with zeros. TO and FROM are added to the addresses.
template <int WIDTH, int TO = 0, int FROM = 0> INLINE void copy_async(u32 to, const void* from, u32 size) {
  if constexpr (WIDTH == 16)
    asm volatile("cp.async.cg.shared.global{{ line }} [%0+%3], [%1+%4], 16, %2;"
                 ::"r"(to), "l"(from), "r"(size), "n"(TO), "n"(FROM) : "memory");
  else
    asm volatile("cp.async.ca.shared.global{{ line }} [%0+%3], [%1+%4], %5, %2;"
                 ::"r"(to), "l"(from), "r"(size), "n"(TO), "n"(FROM), "n"(WIDTH) : "memory");
}

// PTX has no prefetch that is sure to reach L1, so this is a copy that nothing reads. It brings a whole sector.
[[maybe_unused]] constexpr u32 SECTOR_ENTRIES = 8;
INLINE void prefetch_by_copy(const int* entry, int* unread) { copy_async<4>(__cvta_generic_to_shared(unread), entry, 4); }

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING> INLINE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }
