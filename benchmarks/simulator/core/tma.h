// mbarriers, and the tensor memory accelerator (TMA), whose copies report to them.
#pragma once
#include "issue.h"

INLINE Mbarrier& mbarrier_at(Issue& x, u32 address) {
  const auto found = x.warp.block->mbarriers.find(address & 0xffffff);
  if (found == x.warp.block->mbarriers.end()) x.fail("no mbarrier was set up at", address);
  return found->second;
}

inline void set_up_mbarrier(Issue& x, u32 address) {
  constexpr int COUNT_BITS = 20;  // which hold the negated number of arrivals
  Mbarrier& mbarrier = x.warp.block->mbarriers[address] = {};
  mbarrier.expected = mbarrier.pending = -(x.scalar(2) >> 1) & ((1 << COUNT_BITS) - 1);
}

// The modifier says what the last operand counts: A is for arrivals, T for bytes, and R for the register.
inline void arrive(Issue& x, const Words& addresses) {
  const Words given = x.bits(2);
  const bool counts_arrivals = x.has(_ART0_);
  Words phases;
  for_lanes(x.lanes, [&](int l) {
    Mbarrier& mbarrier = mbarrier_at(x, addresses[l]);
    phases[l] = u32(mbarrier.phase) << 31;
    const int arrivals = x.has(_A0T1_) || x.has(_A0TR_) ? 0 : counts_arrivals ? given[l] : 1;
    mbarrier.update(arrivals, x.has(_A0T1_) ? 1 : x.has(_A1T0_) || counts_arrivals ? 0 : given[l], x.written);
  });
  x.write(0, Words{}), x.write(0, phases, 1);
}

// A wait that fails runs again: after another of the warp's paths has had a turn, or else once the phase has ended.
inline void test_phase(Issue& x, const Words& addresses) {
  const Words parities = x.bits(2);
  Mask passed = 0;
  Mbarrier* mbarrier = nullptr;
  u32 last_address = ~0u;
  for_lanes(x.lanes, [&](int l) {
    if (addresses[l] != last_address) mbarrier = &mbarrier_at(x, last_address = addresses[l]);
    passed |= Mask(u32(mbarrier->phase) != parities[l] >> 31) << l;
  });
  if (passed == x.lanes || !x.has(_TRYWAIT_)) return x.write_predicate(0, passed);
  std::vector<Path>& others = x.warp.other_paths;
  const auto other = std::find_if(others.begin(), others.end(), [](const Path& path) { return path.waits_at == Path::RUNNING; });
  if (other == others.end()) {
    mbarrier_at(x, addresses[first_lane(x.lanes & ~passed)]).sleepers.push_back(&x.warp);
    x.next = NEVER;
  } else {
    std::swap(*other, x.warp.path);
    std::rotate(other, other + 1, others.end());
    x.next = x.written;
  }
  x.next_pc = x.warp.path.pc, x.written = x.read = x.now;
}

inline void use_mbarrier(Issue& x) {
  if (x.has(_CCTL_)) return;
  const Words addresses = x.short_address(1);
  x.written = x.pass_load_store(1) + x.hardware.mbarrier_latency;
  if (x.has(_EXCH_)) set_up_mbarrier(x, addresses[first_lane(x.lanes)]);
  else if (x.has(_ARRIVE_)) arrive(x, addresses);
  else test_phase(x, addresses);
}

// cp.async.mbarrier.arrive
inline void arrive_after_copies(Issue& x) {
  const int lanes = __builtin_popcount(x.lanes);
  const Cycle at = std::max<Cycle>(x.warp.copies_done, x.now + x.hardware.copy_signal_latency);
  Mbarrier& mbarrier = mbarrier_at(x, x.short_address(0)[first_lane(x.lanes)]);
  x.sm.signal(at, *x.warp.block, mbarrier, x.has(_ARVCNT_) ? lanes : 0, x.has(_ARVCNT_) ? 0 : -lanes);
}

// 16-byte chunks are exchanged within a span of 32, 64 or 128 bytes, by the number of their 128-byte row.
INLINE u32 swizzled(u32 address, u32 span) { return span ? address ^ (address >> 7 & (span / 16 - 1)) << 4 : address; }

// In place of the driver's opaque 128 bytes, as gpu.py packs it.
struct TensorMap {
  u64 address, dims[5], strides[4];
  u32 box[5], item_bytes, swizzle;
};

// One copy by the TMA. Its first operand is a run of uniform registers: destination, mbarrier and coordinates.
struct BulkCopy {
  Issue& x;
  const u32* const uniforms = &x.warp.uniforms[x.operands[0].uniform];
  const u32 destination = uniforms[0] & 0xffffff;
  const u64 source = x.uniform_pair(x.operands[1].uniform);
  const double started = x.sm.tma.serve(x.now, x.hardware.tma_interval) + x.hardware.tma_latency;
  Cycle landed = started;

  const u8* fetch(u64 address, u32 bytes) {
    for (u64 line = address / LINE_BYTES; line * LINE_BYTES < address + bytes; ++line) {
      u32 sectors = 0;
      for (u64 sector = 0, at = line * LINE_BYTES; sector < LINE_SECTORS; ++sector, at += SECTOR_BYTES)
        sectors |= (at + SECTOR_BYTES > address && at < address + bytes) << sector;
      landed = std::max(landed, x.memory.load(x.sm.port, line, sectors, x.now, started));
    }
    const u8* host = x.memory.on_host(address, bytes, false);
    if (!host) x.fail("bad global load from", address);
    return host;
  }

  void finish(int bytes) {
    x.sm.signal(landed + x.hardware.copy_signal_latency, *x.warp.block, mbarrier_at(x, uniforms[1]), 0, -bytes);
    x.read = x.written = std::max<Cycle>(x.sm.tma.free_at, x.written);
  }
};

inline void copy_bytes(Issue& x) {
  BulkCopy copy{x};
  const u32 bytes = 16 * x.scalar(2);
  memcpy(x.in_shared(copy.destination, bytes), copy.fetch(copy.source, bytes), bytes);
  copy.finish(bytes);
}

inline void copy_box(Issue& x) {
  BulkCopy copy{x};
  TensorMap map;
  const bool is_parameter = copy.source >> 32 == CONSTANT_WINDOW >> 32;
  memcpy(&map, is_parameter ? x.constant(0, u32(copy.source), sizeof map) : x.in_global(copy.source, sizeof map, false), sizeof map);
  const i32* corner = reinterpret_cast<const i32*>(copy.uniforms + 2);
  const u32 rank = x.instruction.size, row_bytes = map.box[0] * map.item_bytes;
  if (corner[0] < 0) x.fail("the simulator lacks boxes that start before a row");
  u32 rows = 1;
  for (u32 axis = 1; axis < rank; ++axis) rows *= map.box[axis];
  for (u32 row = 0; row < rows; ++row) {
    u64 address = map.address + u64(corner[0]) * map.item_bytes;
    u32 bytes = std::clamp<i64>((i64(map.dims[0]) - corner[0]) * map.item_bytes, 0, row_bytes);
    for (u32 axis = 1, rest = row; axis < rank; rest /= map.box[axis++]) {
      const u64 index = i64(corner[axis]) + rest % map.box[axis];
      if (index >= map.dims[axis]) bytes = 0;
      address += index * map.strides[axis - 1];
    }
    const u8* from = bytes ? copy.fetch(address, bytes) : nullptr;
    for (u32 at = 0; at < row_bytes; at += 16) {
      u8* to = x.in_shared(swizzled(copy.destination + row * row_bytes + at, map.swizzle), 16);
      memset(to, 0, 16);
      if (at < bytes) memcpy(to, from + at, std::min(16u, bytes - at));
    }
  }
  copy.finish(rows * row_bytes);
}
