{# Has address arithmetic and loads that the compiler must leave as they are. #}
INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Keeps an address in registers as it is, where the compiler would work it out again from its parts.
template <class T> INLINE T* settled(T* address) {
  asm volatile("" : "+l"(address));
  return address;
}

// Keeps the work on a number in the branch that needs it, where the compiler would do it ahead for every path.
INLINE u32 unhoisted(u32 number) {
  asm volatile("" : "+r"(number));
  return number;
}

// Adds count × stride in one instruction, where the compiler would multiply in 64 bits.
INLINE const u8* stepped(const u8* address, int count, int stride) {
  const u8* moved;
  asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(moved) : "r"(count), "r"(stride), "l"(address));
  return moved;
}

// Adds count × a stride of 64 bits in two instructions, where the compiler would take four.
INLINE const u8* stepped_wide(const u8* address, u32 count, i64 stride) {
  const u8* moved;
  asm("mad.lo.s64 %0, %1, %2, %3;" : "=l"(moved) : "l"(i64(count)), "l"(stride), "l"(address));
  return moved;
}

// Loads through a `settled` address, which the compiler would take for a generic one.
INLINE int load_global(const int* address) {
  int value;
  asm volatile("ld.global.s32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
  return value;
}

// Left to itself, the compiler loads some words twice.
INLINE float4 load_shared(const float4* from) {
  float4 x;
  asm volatile("ld.shared.v4.f32 { %0, %1, %2, %3 }, [%4];"
               : "=f"(x.x), "=f"(x.y), "=f"(x.z), "=f"(x.w) : "r"(shared_address(from)) : "memory");
  return x;
}

// Left to itself, the compiler branches around the store and its address.
INLINE void store_shared_if(bool wanted, void* to, u32 low, u32 high) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.shared.v2.u32 [%1], { %2, %3 }; }"
               ::"r"((u32)wanted), "r"(shared_address(to)), "r"(low), "r"(high) : "memory");
}

INLINE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
