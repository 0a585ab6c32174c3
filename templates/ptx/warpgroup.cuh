{# The warp-specialised kernels of Hopper and Blackwell share these. #}
constexpr int WARPGROUP = 128;  // A warpgroup has this many threads.

// Returns the low word of the descriptor of a matrix in shared memory, whose 128-byte rows are swizzled in groups of 8.
INLINE u32 matrix_descriptor(u32 address, u32 panel_bytes) { return (address & 0x3ffff) >> 4 | panel_bytes >> 4 << 16; }

// Lets the compiler see that x is the same in all lanes, so that descriptors stay in uniform registers.
INLINE u32 uniform(u32 x) { return __shfl_sync(ALL_LANES, x, 0); }

// Returns true in one lane of the warp, and always in the same one.
INLINE bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

template <int COUNT> INLINE void shed_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> INLINE void claim_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
