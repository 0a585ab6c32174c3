// What a lane learns of its place and of the warp's other lanes.
#pragma once
#include "issue.h"

inline void read_special(Issue& x) {
  const u32* size = x.launch.block;
  const int which = x.operands[1].index;
  x.write(0, lanewise([&](int l) -> u32 {
    const u32 thread = x.warp.number * WARP_SIZE + l;
    switch (which) {
      case TID_X: return thread % size[0];
      case TID_Y: return thread / size[0] % size[1];
      case TID_Z: return thread / size[0] / size[1];
      case CTAID_X: case CTAID_Y: case CTAID_Z: return x.warp.block->index[which - CTAID_X];
      case LANE_ID: return l;
      case LOWER_LANES: return (1u << l) - 1;
      case SHARED_WINDOW_HIGH: return SHARED_WINDOW >> 32;
      default: return 0;
    }
  }));
  x.written = x.now + x.hardware.special_register_latency;
}

inline void clear_registers(Issue& x) {
  if (x.operands[1].index != ZERO) x.fail("the simulator lacks this form of the instruction");
  for (int word = 0; word < (x.instruction.size == 32 ? 1 : 2); ++word) x.write(0, Words{}, word);
}

inline void register_to_uniform(Issue& x) {
  const int result = x.operands[0].is_predicate();
  const Words value = x.bits(result + 1);
  x.write(result, value);
  if (result) x.write_predicate(0, lanes_where([&](int l) { return value[l] != value[first_lane(x.lanes)]; }));
}

inline void shuffle(Issue& x) {
  const Words value = x.bits(2), by = x.bits(3), limits = x.bits(4);
  Mask in_range = 0;
  x.write(1, lanewise([&](int l) {
    const int segment = limits[l] >> 8 & 31, bound = (l & segment) | (limits[l] & 31 & ~segment), step = by[l] & 31;
    const int source = x.has(_IDX_) ? (l & segment) | (step & ~segment) : x.has(_UP_) ? l - step : x.has(_BFLY_) ? l ^ step : l + step;
    const bool is_valid = x.has(_UP_) ? source >= bound : source <= bound;
    in_range |= Mask(is_valid) << l;
    return value[is_valid ? source : l];
  }));
  x.write_predicate(0, in_range);
  x.written = x.pass_load_store(1) + x.hardware.shuffle_latency;
}

inline void vote(Issue& x) {
  const Mask ayes = x.predicate(x.count() - 1) & x.lanes;
  if (x.count() == 3) x.write(0, broadcast(ayes));
  const bool carried = x.has(_ANY_) ? ayes != 0 : ayes == x.lanes || (!x.has(_ALL_) && !ayes);
  x.write_predicate(x.count() - 2, carried ? ALL_LANES : 0);
}

// The operation that a reduction or an atomic names. With none, it is the caller's own default.
INLINE u32 combine(const Issue& x, u32 a, u32 b, bool adds_by_default) {
  const u32 bias = x.has(_S32_) ? SIGN_BIT : 0;
  if (x.has(_MIN_)) return std::min(a ^ bias, b ^ bias) ^ bias;
  if (x.has(_MAX_)) return std::max(a ^ bias, b ^ bias) ^ bias;
  if (x.has(_OR_)) return a | b;
  if (x.has(_XOR_)) return a ^ b;
  return x.has(_SUM_) || (adds_by_default && !x.has(_AND_)) ? a + b : a & b;
}

inline void reduce(Issue& x) {
  const Words value = x.bits(1);
  u32 total = value[first_lane(x.lanes)];
  for_lanes(x.lanes & (x.lanes - 1), [&](int l) { total = combine(x, total, value[l], false); });
  x.write(0, broadcast(total));
  x.written = x.now + x.hardware.reduction_latency;
}

inline void match(Issue& x) {
  const Words value = x.bits(1);
  x.write(0, lanewise([&](int l) { return lanes_where([&](int other) { return value[other] == value[l]; }) & x.lanes; }));
  x.written = x.now + x.hardware.match_latency;
}

inline void elect(Issue& x) {
  x.write(1, broadcast(u32(first_lane(x.lanes))));
  x.write_predicate(0, x.lanes & -x.lanes);
}

// An 8 × 8 matrix of 16-bit numbers, of which a lane holds two neighbours in row lane / 4.
INLINE Words transposed(const Words& matrix) {
  return lanewise([&](int l) {
    const int source = l % 4 * 8 + l / 8, shift = l / 4 % 2 * 16;
    return (matrix[source] >> shift & 0xffff) | matrix[source + 4] >> shift << 16;
  });
}

inline void transpose_matrix(Issue& x) {
  x.write(0, transposed(x.bits(1)));
  x.written = x.pass_load_store(1) + x.hardware.matrix_load_latency;
}
