// The little float64 arithmetic that kernels do on their parameters, such as a softmax's scale.
#pragma once
#include "floats.h"

// A register pair. An immediate holds the upper half.
INLINE Lanes<double> real_pair(const Issue& x, int index) {
  const Operand& operand = x.operands[index];
  const bool is_immediate = operand.kind == Kind::IMMEDIATE;
  const Words low = is_immediate ? Words{} : x.bits(index), high = bit_cast<Words>(x.signed_as(index, x.bits(index, !is_immediate)));
  return lanewise([&](int l) { return bit_cast<double>(low[l] | u64(high[l]) << 32); });
}

template <class Value> INLINE void on_doubles(Issue& x, Value value) {
  const Lanes<double> a = real_pair(x, 1), b = real_pair(x, 2);
  for (int word : {0, 1}) x.write(0, lanewise([&](int l) { return u32(bit_cast<u64>(value(a[l], b[l])) >> 32 * word); }), word);
}

inline void add_doubles(Issue& x) { on_doubles(x, [](double a, double b) { return a + b; }); }
inline void multiply_doubles(Issue& x) { on_doubles(x, [](double a, double b) { return a * b; }); }
inline void compare_doubles(Issue& x) { compare_reals(x, real_pair(x, 2), real_pair(x, 3)); }

inline void narrow_float(Issue& x) {
  if (!x.has(_F64_)) return x.write(0, narrow_to_half(x.real(1), x.has(_BF16_)));
  const Lanes<double> a = real_pair(x, 1);
  x.write(0, lanewise([&](int l) { return float(a[l]); }));
}
