{# An mbarrier lies in shared memory, and also counts the bytes of TMA. Needs ptx/memory.cuh. #}
struct Mbarrier {
  u64 state;

  INLINE void init(u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }
  INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  // A whole warp calls this, and arrives once.
  INLINE void arrive_for_warp() {
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                 ::"r"(shared_address(this)) : "memory");
  }
  INLINE void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 ::"r"(shared_address(this)), "r"(bytes) : "memory");
  }
  // This is only a hint, and orders nothing.
  INLINE bool would_wait(u32 parity) {
    u32 over;
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.relaxed.cta.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(over) : "r"(shared_address(this)), "r"(parity) : "memory");
    return !over;
  }
  // Returns once the phase of this parity is over. On a new barrier, parity 1 counts as over.
  INLINE void wait(u32 parity) {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }"
                 ::"r"(shared_address(this)), "r"(parity) : "memory");
  }
};

// Shows this thread's stores to shared memory to the copy engine and the tensor cores.
INLINE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
