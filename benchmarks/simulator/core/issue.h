// One warp's execution of one instruction: its operands, and the times that follow from it.
// Values change at once. Only the scoreboards and queues tell when they would have.
#pragma once
#include "formats.h"
#include "machine.h"

struct Issue {
  const Hardware& hardware;
  const Launch& launch;
  GlobalMemory& memory;
  Sm& sm;
  Warp& warp;
  const Instruction& instruction;
  const Operand* const operands;
  const Cycle now;
  Mask lanes;           // those whose guard is true
  Cycle written, read;  // when the results are there, and when the sources are free
  Cycle next;           // when the warp may go on
  u32 next_pc;
  bool regroups = false;  // the warp's paths have changed
  u32 tensor_cycles = 0;

  INLINE bool has(Modifier modifier) const { return instruction.has(modifier); }
  INLINE int count() const { return instruction.listed.count; }

  [[noreturn]] void fail(const std::string& what) const { throw Fault{what}; }
  [[noreturn]] void fail(const std::string& what, u64 address) const {
    char digits[20];
    snprintf(digits, sizeof digits, " 0x%lx", address);
    fail(what + digits);
  }

  // The first operand after a result and its carries.
  INLINE int first_source() const {
    int index = 1;
    while (operands[index].is_predicate()) ++index;
    return index;
  }

  INLINE const u8* constant(int bank, u64 offset, u64 bytes) const {
    if (bank >= CONSTANT_BANKS || offset > launch.constants[bank].size - bytes || bytes > launch.constants[bank].size)
      fail("there is no constant at", offset);
    return launch.constants[bank].bytes + offset;
  }

  // An operand's bits, without its sign. `word` counts the registers of a pair or a vector.
  INLINE Words bits(int index, int word = 0) const {
    const Operand& operand = operands[index];
    if (operand.kind == Kind::REGISTER) return warp.registers[operand.index + word];
    return broadcast(scalar(index, word));
  }

  // Of an operand that is the same in all lanes.
  INLINE u32 scalar(int index, int word = 0) const {
    const Operand& operand = operands[index];
    if (operand.kind == Kind::UNIFORM) return warp.uniforms[operand.index + word];
    if (operand.kind == Kind::IMMEDIATE) return operand.value >> 32 * word;
    if (operand.kind == Kind::REGISTER) return warp.registers[operand.index + word][first_lane(lanes)];
    if (operand.kind != Kind::CONSTANT) fail("the simulator lacks this form of the instruction");
    u32 value;
    memcpy(&value, constant(operand.part, operand.value + 4 * word, 4), 4);
    return value;
  }

  INLINE Words integer(int index) const {
    const Words x = bits(index);
    const u32 negated = operands[index].negated, flipped = -u32(negated | operands[index].inverted);
    return lanewise([&](int l) { return (x[l] ^ flipped) + negated; });
  }

  // A negated addend is its complement plus 1, which carries when it is 0.
  INLINE Lanes<u64> addend(int index) const {
    const Words x = bits(index);
    const u32 negated = operands[index].negated, flipped = -u32(negated | operands[index].inverted);
    return lanewise([&](int l) { return u64(x[l] ^ flipped) + negated; });
  }

  INLINE Floats signed_as(int index, const Words& x) const {
    const u32 kept = operands[index].absolute ? ~SIGN_BIT : ~0u, flipped = operands[index].negated ? SIGN_BIT : 0;
    return lanewise([&](int l) { return as_float((x[l] & kept) ^ flipped); });
  }

  INLINE Floats real(int index) const {
    const Words x = bits(index);
    return signed_as(index, has(_FTZ_) ? lanewise([&](int l) { return flush_subnormal(x[l]); }) : x);
  }

  INLINE Mask predicate(const Operand& operand) const {
    const Mask value = (operand.kind == Kind::PREDICATE ? warp.predicates : warp.uniform_predicates)[operand.index];
    return operand.inverted ? ~value : value;
  }
  INLINE Mask predicate(int index) const { return predicate(operands[index]); }

  INLINE void write(int index, const Words& value, int word = 0) {
    const Operand& operand = operands[index];
    if (operand.kind == Kind::UNIFORM) {
      if (operand.index != URZ) warp.uniforms[operand.index + word] = value[first_lane(lanes)];
    } else if (operand.index != RZ) {
      Words& old = warp.registers[operand.index + word];
      const Mask changed = lanes;
      old = changed == ALL_LANES ? value : lanewise([&](int l) { return pick(has_lane(changed, l), value[l], old[l]); });
    }
  }

  // The result of arithmetic, where a GPU has only one NaN.
  INLINE void write(int index, const Floats& x, int word = 0) {
    const Words value = lanewise([&](int l) { return pick(x[l] != x[l], GPU_NAN, as_bits(x[l])); });
    write(index, has(_FTZ_) ? lanewise([&](int l) { return flush_subnormal(value[l]); }) : value, word);
  }

  INLINE void write_predicate(int index, Mask value) {
    const Operand& operand = operands[index];
    if (operand.index == PT) return;
    if (operand.kind == Kind::UNIFORM_PREDICATE) warp.uniform_predicates[operand.index] = -has_lane(value, first_lane(lanes));
    else warp.predicates[operand.index] = (warp.predicates[operand.index] & ~lanes) | (value & lanes);
  }

  // In shared memory, a stack or a constant bank. The top byte would name a block of the cluster.
  INLINE Words short_address(int index) const {
    const Operand& operand = operands[index];
    const u32 offset = operand.value + warp.uniforms[operand.uniform];
    const Words& base = warp.registers[operand.index];
    return lanewise([&](int l) { return (base[l] + offset) & 0xffffff; });
  }

  INLINE u64 uniform_pair(int first) const { return warp.uniforms[first] | u64(warp.uniforms[first + 1]) << 32; }

  INLINE Lanes<u64> long_address(int index) const {
    const Operand& operand = operands[index];
    const u64 offset = operand.value + uniform_pair(operand.uniform);
    const Words &low = warp.registers[operand.index], &high = warp.registers[operand.wide ? operand.index + 1 : RZ];
    return lanewise([&](int l) { return (low[l] | u64(high[l]) << 32) + offset; });
  }

  INLINE u8* in_shared(u32 address, u32 bytes) const {
    std::vector<u8>& shared = warp.block->shared;
    if (address + bytes > shared.size() || address & (std::min(bytes, 16u) - 1)) fail("bad address in shared memory:", address);
    return shared.data() + address;
  }

  INLINE u8* in_global(u64 address, u32 bytes, bool stores) const {
    u8* host = memory.on_host(address, bytes, stores);
    if (!host || address & (std::min(bytes, 16u) - 1)) fail(stores ? "bad global store to" : "bad global load from", address);
    return host;
  }

  // Takes a turn on the path to shared memory and L1, and returns its end.
  INLINE Cycle pass_load_store(int wavefronts) {
    return sm.load_store.serve(now, std::max(double(wavefronts), hardware.load_store_interval));
  }
};
