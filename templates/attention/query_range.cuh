{# A bfloat16 q becomes f16, to which an 8-bit cache widens far more cheaply. A power of two for each row keeps its range. #}
// This sees the chunks of a row that one lane has.
struct LargestQuery {
  u32 bits = 0;

  INLINE void see(uint4 x) { see(x.x), see(x.y), see(x.z), see(x.w); }
  INLINE void see(u32 pair) { bits = max(bits, max(pair << 17, pair << 1)); }  // The shifts drop the signs, so the exponents lead.
};

// A whole warp builds this, and LANES neighbouring lanes share a row.
template <int LANES> struct QueryRange : F16Range {
  INLINE QueryRange(LargestQuery largest) : F16Range(among_lanes(largest.bits) >> 24) {}

  static INLINE u32 among_lanes(u32 bits) {
#pragma unroll
    for (int step = 1; step < LANES; step *= 2) bits = max(bits, __shfl_xor_sync(ALL_LANES, bits, step));
    return bits;
  }

  INLINE u32 narrow(u32 pair) const { return pack2<f16>(unpack2<bf16>(pair).x * up, unpack2<bf16>(pair).y * up); }
};
