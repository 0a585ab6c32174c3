// Integer arithmetic, logic and predicates.
#pragma once
#include "issue.h"

inline void move(Issue& x) { x.write(0, x.bits(1)); }

inline void add_two(Issue& x) {
  const Words a = x.integer(1), b = x.integer(2);
  x.write(0, lanewise([&](int l) { return a[l] + b[l]; }));
}

inline void add_three(Issue& x) {
  const int first = x.first_source();
  const auto a = x.addend(first), b = x.addend(first + 1), c = x.addend(first + 2);
  const Mask carry = x.has(_X_) ? x.predicate(first + 3) : 0, other_carry = x.has(_X_) ? x.predicate(first + 4) : 0;
  const auto sum = lanewise([&](int l) { return a[l] + b[l] + c[l] + (has_lane(carry, l) + has_lane(other_carry, l)); });
  x.write(0, lanewise([&](int l) { return u32(sum[l]); }));
  for (int out = 1; out < first; ++out) x.write_predicate(out, lanes_where([&](int l) { return i32(sum[l] >> 32) >= out; }));
}

inline void multiply_add(Issue& x) {
  const int first = x.first_source();
  const Words a = x.integer(first), b = x.integer(first + 1);
  const Mask carry = x.has(_X_) ? x.predicate(first + 3) : 0;
  if (!x.has(_WIDE_) && !x.has(_HI_)) {
    const Words c = x.integer(first + 2);
    return x.write(0, lanewise([&](int l) { return a[l] * b[l] + c[l] + has_lane(carry, l); }));
  }
  const auto product = x.has(_U32_) ? lanewise([&](int l) { return u64(a[l]) * b[l]; })
                                    : lanewise([&](int l) { return u64(i64(i32(a[l])) * i32(b[l])); });
  const Words low = x.bits(first + 2), high = x.bits(first + 2, 1);
  const u64 negated = x.operands[first + 2].negated, flipped = -u64(negated | x.operands[first + 2].inverted);
  const auto sum = lanewise([&](int l) { return product[l] + ((low[l] | u64(high[l]) << 32) ^ flipped) + negated + has_lane(carry, l); });
  if (x.has(_WIDE_)) x.write(0, lanewise([&](int l) { return u32(sum[l]); }));
  x.write(0, lanewise([&](int l) { return u32(sum[l] >> 32); }), x.has(_WIDE_));
  if (first > 1) x.write_predicate(1, lanes_where([&](int l) { return sum[l] < product[l]; }));
}

inline void shift_and_add(Issue& x) {
  const int first = x.first_source(), shift_at = first + 2 + (x.has(_HI_) && !x.has(_SX32_));
  const Words low = x.bits(first);
  const Words high = shift_at == first + 3 ? x.bits(first + 2) : lanewise([&](int l) { return u32(i32(low[l]) >> 31); });
  const auto b = x.addend(first + 1);
  const u32 shift = x.scalar(shift_at), down = x.has(_HI_) ? 32 : 0;
  const u32 negated = x.operands[first].negated, flipped = -u32(negated | x.operands[first].inverted);
  const Mask carry = x.has(_X_) ? x.predicate(shift_at + 1) : 0;
  const auto sum = lanewise([&](int l) {
    return u64(u32((low[l] | u64(high[l]) << 32) << shift >> down) ^ flipped) + negated + b[l] + has_lane(carry, l);
  });
  x.write(0, lanewise([&](int l) { return u32(sum[l]); }));
  if (first > 1) x.write_predicate(1, lanes_where([&](int l) { return u32(sum[l] >> 32) != 0; }));
}

inline void funnel_shift(Issue& x) {
  const Words low = x.bits(1), by = x.bits(2), high = x.bits(3);
  const bool is_long = x.has(_U64_) || x.has(_S64_), wraps = x.has(_W_);
  const u32 kept = wraps ? (is_long ? 63 : 31) : ~0u, most = is_long ? 63 : 32, down = x.has(_HI_) ? 32 : 0;
  const auto shifted = [&](auto shift) {
    return lanewise([&](int l) { return u32(shift(low[l] | u64(high[l]) << 32, u64(std::min(by[l] & kept, most))) >> down); });
  };
  if (!x.has(_R_)) x.write(0, shifted([](u64 value, u64 count) { return value << count; }));
  else if (x.has(_S32_) || x.has(_S64_)) x.write(0, shifted([](u64 value, u64 count) { return u64(i64(value) >> count); }));
  else x.write(0, shifted([](u64 value, u64 count) { return value >> count; }));
}

// Bit 4 a + 2 b + c of the table is the result for those three bits.
INLINE u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
  const auto choose = [](u32 by, u32 one, u32 zero) { return (by & one) | (~by & zero); };
  const auto by_c = [&](int row) { return choose(c, -(table >> (row + 1) & 1), -(table >> row & 1)); };
  return choose(a, choose(b, by_c(6), by_c(4)), choose(b, by_c(2), by_c(0)));
}

inline void logic(Issue& x) {
  const int result = x.operands[0].is_predicate();
  const Words a = x.integer(result + 1), b = x.integer(result + 2), c = x.integer(result + 3);
  const u32 table = x.scalar(result + 4);
  const Words value = lanewise([&](int l) { return look_up_bits(a[l], b[l], c[l], table); });
  x.write(result, value);
  if (result) x.write_predicate(0, lanes_where([&](int l) { return value[l] != 0; }) | x.predicate(6));
}

inline void predicate_logic(Issue& x) {
  const Mask a = x.predicate(2), b = x.predicate(3), c = x.predicate(4);
  for (int result : {0, 1}) x.write_predicate(result, look_up_bits(a, b, c, x.scalar(5 + result)));
}

// Ends a comparison of either kind of number.
INLINE void write_comparison(Issue& x, Mask less, Mask equal, Mask unordered) {
  const int relations = x.instruction.relations;
  Mask holds = (relations & LESS ? less : 0) | (relations & EQUAL ? equal : 0) |
               (relations & GREATER ? ~(less | equal | unordered) : 0) | (relations & UNORDERED ? unordered : 0);
  if (x.has(_EX_)) holds = (holds & ~equal) | (equal & x.predicate(5));  // the low words decide between equal high ones
  const Mask other = x.predicate(4);
  const auto joined = [&](Mask own) { return x.has(_AND_) ? own & other : x.has(_OR_) ? own | other : own ^ other; };
  x.write_predicate(0, joined(holds));
  x.write_predicate(1, joined(~holds));
}

inline void compare_integers(Issue& x) {
  const Words a = x.integer(2), b = x.integer(3);
  const u32 bias = x.has(_U32_) ? 0 : SIGN_BIT;
  write_comparison(x, lanes_where([&](int l) { return (a[l] ^ bias) < (b[l] ^ bias); }), lanes_where([&](int l) { return a[l] == b[l]; }), 0);
}

inline void select_integer(Issue& x) {
  const Words a = x.integer(1), b = x.integer(2);
  const Mask first = x.predicate(3);
  x.write(0, lanewise([&](int l) { return pick(has_lane(first, l), a[l], b[l]); }));
}

// The last operand chooses the minimum.
INLINE Words extreme(const Issue& x, const Words& a, const Words& b) {
  const Mask wants_least = x.predicate(x.count() - 1);
  const u32 bias = x.has(_U32_) ? 0 : SIGN_BIT, negative = x.has(_RELU_) ? SIGN_BIT : 0;
  return lanewise([&](int l) {
    const u32 value = pick(u32((a[l] ^ bias) < (b[l] ^ bias)) == has_lane(wants_least, l), a[l], b[l]);
    return pick(value & negative, 0u, value);
  });
}

inline void extreme_of_two(Issue& x) { x.write(0, extreme(x, x.integer(1), x.integer(2))); }
inline void extreme_of_three(Issue& x) { x.write(0, extreme(x, extreme(x, x.integer(1), x.integer(2)), x.integer(3))); }

inline void add_then_extreme(Issue& x) {
  const Words a = x.integer(1), b = x.integer(2);
  x.write(0, extreme(x, lanewise([&](int l) { return a[l] + b[l]; }), x.integer(3)));
}

inline void permute_bytes(Issue& x) {
  const Words low = x.bits(1), selectors = x.bits(2), high = x.bits(3);
  const auto byte = [&](int l, int number) {
    const u32 selector = selectors[l] >> 4 * number, value = pick(selector & 4, high[l], low[l]) >> 8 * (selector & 3) & 0xff;
    return pick(selector & 8, -(value >> 7) & 0xff, value) << 8 * number;
  };
  x.write(0, lanewise([&](int l) { return byte(l, 0) | byte(l, 1) | byte(l, 2) | byte(l, 3); }));
}

inline void predicates_to_register(Issue& x) {
  const u32 shift = x.has(_B1_) ? 8 : x.has(_B2_) ? 16 : x.has(_B3_) ? 24 : 0, wanted = x.scalar(3);
  const Mask* predicates = x.instruction.is_uniform ? x.warp.uniform_predicates : x.warp.predicates;
  Words value = x.bits(2);
  for (int bit = 0; bit < PT; ++bit)
    if (wanted >> bit & 1)
      value = lanewise([&](int l) { return (value[l] & ~(1u << (bit + shift))) | has_lane(predicates[bit], l) << (bit + shift); });
  x.write(0, value);
}

inline void register_to_predicates(Issue& x) {
  const Words value = x.bits(1);
  const u32 shift = 8 * std::max(x.operands[1].part - 1, 0), wanted = x.scalar(2);
  for (int bit = 0; bit < PT; ++bit) {
    if (!(wanted >> bit & 1)) continue;
    Mask& predicate = x.warp.predicates[bit];
    predicate = (predicate & ~x.lanes) | (lanes_where([&](int l) { return value[l] >> (bit + shift) & 1; }) & x.lanes);
  }
}

inline void find_leading_one(Issue& x) {
  const Words a = x.integer(x.count() - 1);
  x.write(0, lanewise([&](int l) { return u32(!a[l] ? -1 : x.has(_SH_) ? __builtin_clz(a[l]) : 31 - __builtin_clz(a[l])); }));
}

inline void count_ones(Issue& x) {
  const Words a = x.integer(1);
  x.write(0, lanewise([&](int l) { return u32(__builtin_popcount(a[l])); }));
}

inline void reverse_bits(Issue& x) {
  const Words a = x.bits(1);
  x.write(0, lanewise([&](int l) { return lanes_where([&](int bit) { return a[l] >> (31 - bit) & 1; }); }));
}

inline void absolute_value(Issue& x) {
  const Words a = x.bits(1);
  x.write(0, lanewise([&](int l) { return pick(a[l] & SIGN_BIT, -a[l], a[l]); }));
}

inline void extend_sign(Issue& x) {
  const Words a = x.bits(1), widths = x.bits(2);
  x.write(0, lanewise([&](int l) {
    const u32 unused = 32 - std::min(widths[l], 32u);
    return unused == 32 ? 0 : x.has(_U32_) ? a[l] << unused >> unused : u32(i32(a[l] << unused) >> unused);
  }));
}

inline void make_bit_mask(Issue& x) {
  const Words first = x.bits(1), width = x.bits(2);
  x.write(0, lanewise([&](int l) { return u32(((1ull << std::min(width[l], 32u)) - 1) << std::min(first[l], 32u)); }));
}
