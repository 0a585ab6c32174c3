// Unlike in __byte_perm, a selector of 8 or more fills its byte with that byte's sign.
template <int SELECTORS> INLINE u32 permute(u32 bytes) {
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(bytes) : "r"(bytes), "n"(SELECTORS));
  return bytes;
}

// Returns the bits of `set` where MASK has a 1, and elsewhere those of `clear`.
template <u32 MASK> INLINE u32 select_bits(u32 set, u32 clear) {
  asm("lop3.b32 %0, %1, %2, %3, 0xe4;" : "=r"(set) : "r"(set), "r"(clear), "n"(MASK));
  return set;
}
