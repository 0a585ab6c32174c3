// mma.sync and wgmma. Sums are in float32, in the order of k.
#pragma once
#include "accesses.h"
#include "tma.h"

// Half a warp's lanes, which a host with wide vectors holds in one register.
using HalfWarp = float __attribute__((vector_size(64)));
using LaneNumbers = i32 __attribute__((vector_size(64)));
struct SplitWarp {
  HalfWarp halves[2];
};

// m16n8k16. Lane 4 g + t holds rows g and g + 8 of a and of the result, column g of b, and the pairs t and t + 4 of k.
inline void multiply_in_warp(Issue& x) {
  constexpr LaneNumbers LANE = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const bool bfloat = x.has(_BF16_);
  SplitWarp sums[4];
  for (int i = 0; i < 4; ++i) sums[i] = bit_cast<SplitWarp>(x.bits(3, i));
  for (int eight = 0; eight < 2; ++eight) {
    for (int odd = 0; odd < 2; ++odd) {
      const auto operand = [&](int index, int word) { return bit_cast<SplitWarp>(widen_half(x.bits(index, word), odd, bfloat)); };
      const SplitWarp a[2] = {operand(1, 2 * eight), operand(1, 2 * eight + 1)}, b = operand(2, eight);
#pragma GCC unroll 4
      for (int pair = 0; pair < 4; ++pair)
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          const HalfWarp column = __builtin_shuffle(b.halves[0], b.halves[1], (LANE & 3) * 8 + i % 2 * 4 + pair);
          for (int half = 0; half < 2; ++half)
            sums[i].halves[half] += __builtin_shuffle(a[i / 2].halves[half], (LANE & ~3) + pair) * column;
        }
    }
  }
  for (int i = 0; i < 4; ++i) x.write(0, bit_cast<Floats>(sums[i]), i);
  x.written = x.now + x.hardware.mma_latency;
  x.tensor_cycles = 8 * 16 * 16 / x.hardware.tensor_multiply_adds;
}

constexpr int MOST_COLUMNS = 256, MOST_DEPTH = 32;

// How wgmma reads the elements of an operand.
struct Elements {
  bool is_fp8, is_bfloat;
  int in_chunk() const { return is_fp8 ? 16 : 8; }

  // Widens 16 bytes.
  INLINE void widen(const u8* chunk, float* to) const {
    u16 halves[8];
    memcpy(halves, chunk, 16);
    if (is_fp8) for (int i = 0; i < 16; ++i) to[i] = from_f16(e4m3_to_f16(chunk[i]));
    else if (is_bfloat) for (int i = 0; i < 8; ++i) to[i] = from_bf16(halves[i]);
    else for (int i = 0; i < 8; ++i) to[i] = from_f16(halves[i]);
  }
};

// Reads `count` rows of a, or columns of b, through a descriptor, as to[k][row].
inline void read_operand(Issue& x, int uniform, bool is_transposed, Elements elements, int first, int count, float (*to)[MOST_COLUMNS]) {
  constexpr u32 SPANS[] = {0, 128, 64, 32};
  const u64 descriptor = x.uniform_pair(uniform);
  const auto field = [&](int bit) { return u32(descriptor >> bit & 0x3fff) * 16; };
  const u32 start = field(0), leading = field(16), stride = field(32), span = SPANS[descriptor >> 62];
  if (is_transposed) {
    for (int k = 0; k < 16; ++k)
      for (int row = first; row < first + count; row += 8) {
        const u32 offset = span ? 2 * row / span * leading + k / 8 * stride + k % 8 * span + 2 * row % span
                                : row / 8 * stride + k / 8 * leading + k % 8 * 16;
        elements.widen(x.in_shared(swizzled(start + offset, span), 16), &to[k][row - first]);
      }
    return;
  }
  for (int row = first; row < first + count; ++row)
    for (int chunk = 0; chunk < 2; ++chunk) {
      const u32 offset = row / 8 * stride + (span ? row % 8 * span + chunk * 16 : row % 8 * 16 + chunk * leading);
      float wide[16];
      elements.widen(x.in_shared(swizzled(start + offset, span), 16), wide);
      for (int k = 0; k < elements.in_chunk(); ++k) to[chunk * elements.in_chunk() + k][row - first] = wide[k];
    }
}

// Four lanes hold 16 bytes of a row in each register.
inline void read_held_operand(Issue& x, Elements elements, float (*to)[MOST_COLUMNS]) {
  for (int word = 0; word < 4; ++word) {
    const Words held = x.bits(1, word);
    for (int row = 0; row < 8; ++row) {
      float wide[16];
      elements.widen(reinterpret_cast<const u8*>(&held[4 * row]), wide);
      for (int k = 0; k < elements.in_chunk(); ++k) to[word / 2 * elements.in_chunk() + k][word % 2 * 8 + row] = wide[k];
    }
  }
}

inline void time_warpgroup_product(Issue& x, int columns, bool holds_a) {
  const Hardware& hardware = x.hardware;
  x.tensor_cycles = 16 * 16 * columns / hardware.tensor_multiply_adds;
  // The four warps share b, and each reads its own rows of a. A row of either is 32 bytes.
  const double reading = 32 * (columns + (holds_a ? 0 : 64)) / hardware.shared_bytes_per_cycle;
  const Cycle cycles = std::max({double(x.tensor_cycles), reading, holds_a ? hardware.held_wgmma_interval : hardware.wgmma_interval});
  Cycle& free_at = x.warp.partition->pipe_free_at[TENSOR];
  const Cycle start = std::max(x.now, free_at);
  x.read = free_at = start + cycles;
  x.written = x.warp.products_done = free_at + hardware.wgmma_latency;
  if (const Cycle ahead = hardware.wgmma_queue * cycles; start > x.now + ahead) x.next = std::max(x.next, start - ahead);
  if (x.instruction.listed.ends_group) x.warp.product_groups.push_back(x.written);
}

// Each warp of the warpgroup works out its own 16 rows.
inline void multiply_in_warpgroup(Issue& x) {
  const Elements elements = {x.has(_E4M3_), x.has(_BF16_)};
  const bool holds_a = x.operands[1].kind == Kind::REGISTER;
  const int columns = x.instruction.size, depth = 2 * elements.in_chunk(), addend = 2 + holds_a;
  const Operand& descriptors = x.operands[1 + holds_a];
  alignas(64) static thread_local float a[MOST_DEPTH][MOST_COLUMNS], b[MOST_DEPTH][MOST_COLUMNS], product[16][MOST_COLUMNS];
  if (holds_a) read_held_operand(x, elements, a);
  else read_operand(x, descriptors.index, descriptors.part & 1, elements, x.warp.number % 4 * 16, 16, a);
  read_operand(x, descriptors.index + 2, descriptors.part & 2, elements, 0, columns, b);
  for (int first = 0; first < columns; first += 16) {
    HalfWarp sums[16] = {};
    for (int k = 0; k < depth; ++k)
#pragma GCC unroll 16
      for (int row = 0; row < 16; ++row) sums[row] += a[k][row] * *reinterpret_cast<const HalfWarp*>(&b[k][first]);
    for (int row = 0; row < 16; ++row) *reinterpret_cast<HalfWarp*>(&product[row][first]) = sums[row];
  }
  const bool adds = x.operands[addend].index != RZ && (!x.operands[addend + 1].is_predicate() || x.predicate(addend + 1));
  for (int word = 0; word < columns / 2; ++word) {
    const Floats before = adds ? bit_cast<Floats>(x.bits(addend, word)) : Floats{};
    const float* own = &product[word % 4 / 2 * 8][word / 4 * 8 + word % 2];
    x.write(0, lanewise([&](int l) { return before[l] + own[l / 4 * MOST_COLUMNS + l % 4 * 2]; }), word);
  }
  time_warpgroup_product(x, columns, holds_a);
}

inline void order_warpgroup(Issue& x) {
  if (x.has(_DEPBAR_)) await_groups(x, x.warp.product_groups);
}
