// Loads, stores, atomics and cp.async, with their way through the banks, L1 and L2.
#pragma once
#include "exchange.h"

// How many turns the banks of shared memory need. Wide accesses go a half or a quarter of the warp at a time.
inline int wavefronts(const Words& addresses, Mask lanes, u32 bytes) {
  const u32 unit = std::max(bytes, 4u), together = LINE_BYTES / unit;
  const Words banks = lanewise([&](int l) { return 1u << (addresses[l] % LINE_BYTES >> __builtin_ctz(unit)); });
  int total = 0;
  for (u32 first = 0; first < WARP_SIZE; first += together) {
    Mask waiting = lanes & (ALL_LANES >> (WARP_SIZE - together) << first);
    for (; waiting; ++total) {
      u32 busy = 0, served[WARP_SIZE];
      for_lanes(waiting, [&](int l) {
        u32& word = served[first_lane(banks[l])];
        if (busy & banks[l] && word != addresses[l] / 4) return;
        busy |= banks[l], word = addresses[l] / 4, waiting &= ~(1u << l);
      });
    }
  }
  return total;
}

enum class Route { THROUGH_L1, PAST_L1, STORE };

inline Cycle load_through_l1(Issue& x, u64 line, u32 sectors, Cycle sent) {
  SectorCache::Line& held = x.sm.l1.find(line, [](u64, const SectorCache::Line&) {});
  u32 missing = 0;
  for (u32 sector = 0; sector < LINE_SECTORS; ++sector) missing |= (!held.arrival[sector]) << sector & sectors;
  const Cycle fetched = missing ? x.memory.load(x.sm.port, line, missing, x.now, sent) : 0;
  Cycle ready = 0;
  for (u32 sector = 0; sector < LINE_SECTORS; ++sector) {
    if (missing >> sector & 1) held.arrival[sector] = fetched;
    if (sectors >> sector & 1) ready = std::max(ready, held.arrival[sector]);
  }
  return ready;
}

// Coalesces the lanes' addresses into lines, and returns when the last has been served.
inline Cycle access_global(Issue& x, const Lanes<u64>& addresses, Mask lanes, Route route, int least_wavefronts = 0) {
  u64 lines[WARP_SIZE];
  u32 sectors[WARP_SIZE];
  int count = 0;
  for_lanes(lanes, [&](int l) {
    int at = count - 1;
    while (at >= 0 && lines[at] != addresses[l] / LINE_BYTES) --at;
    if (at < 0) at = count++, lines[at] = addresses[l] / LINE_BYTES, sectors[at] = 0;
    sectors[at] |= 1 << addresses[l] / SECTOR_BYTES % LINE_SECTORS;
  });
  const Cycle sent = x.pass_load_store(std::max(count, least_wavefronts));
  Cycle done = sent + x.hardware.l1_latency;
  for (int i = 0; i < count; ++i) {
    if (route == Route::THROUGH_L1) done = std::max(done, load_through_l1(x, lines[i], sectors[i], sent));
    else if (route == Route::STORE) done = std::max(done, x.memory.store(x.sm.port, lines[i], sectors[i], x.now, sent));
    else done = std::max(done, x.memory.load(x.sm.port, lines[i], sectors[i], x.now, sent, x.has(_LTC128B_) ? ALL_SECTORS : 0));
  }
  return done;
}

// `place` gives a lane's bytes on the host.
template <class Place> INLINE void load_lanes(Issue& x, Place place) {
  const int bytes = x.instruction.bytes;
  Words words[4];
  for_lanes(x.lanes, [&](int l) {
    const u8* from = place(l);
    if (bytes == 1) words[0][l] = x.has(_S8_) ? int8_t(*from) : *from;
    else if (bytes == 2) words[0][l] = (x.has(_S16_) ? int8_t(from[1]) : from[1]) * 256 + from[0];
    else for (int word = 0; word < bytes / 4; ++word) memcpy(&words[word][l], from + 4 * word, 4);
  });
  for (int word = 0; word < (bytes + 3) / 4; ++word) x.write(0, words[word], word);
}

template <class Place> INLINE void store_lanes(Issue& x, Place place) {
  const int bytes = x.instruction.bytes;
  const Words* words = &x.warp.registers[x.operands[1].index];
  for_lanes(x.lanes, [&](int l) {
    u8* to = place(l);
    if (bytes < 4) memcpy(to, &words[0][l], bytes);
    else for (int word = 0; word < bytes / 4; ++word) memcpy(to + 4 * word, &words[word][l], 4);
  });
}

template <bool STORES, class Place> INLINE void move_lanes(Issue& x, Place place) {
  if (STORES) store_lanes(x, place);
  else load_lanes(x, place);
}

template <bool STORES> void in_shared_memory(Issue& x, const Words& addresses) {
  move_lanes<STORES>(x, [&](int l) { return x.in_shared(addresses[l], x.instruction.bytes); });
  x.written = x.pass_load_store(wavefronts(addresses, x.lanes, x.instruction.bytes)) + x.hardware.shared_latency;
}

template <bool STORES> void on_stack(Issue& x, const Words& addresses) {
  const u32 size = x.launch.stack_bytes, bytes = x.instruction.bytes;
  move_lanes<STORES>(x, [&](int l) {
    if (addresses[l] + bytes > size) x.fail("bad address on the stack:", addresses[l]);
    return &x.warp.stacks[l * size + addresses[l]];
  });
  x.written = x.pass_load_store(bytes / 4) + x.hardware.l1_latency;
}

template <bool STORES> void in_global_memory(Issue& x, const Lanes<u64>& addresses) {
  move_lanes<STORES>(x, [&](int l) { return x.in_global(addresses[l], x.instruction.bytes, STORES); });
  const Cycle done = access_global(x, addresses, x.lanes, STORES ? Route::STORE : x.has(_STRONG_) ? Route::PAST_L1 : Route::THROUGH_L1);
  if (STORES) x.sm.stores_done = std::max(x.sm.stores_done, done);
  x.written = STORES ? x.sm.load_store.free_at + x.hardware.shared_latency : done;
}

// A store names its address first, and a load second.
template <bool STORES> void access_shared(Issue& x) { in_shared_memory<STORES>(x, x.short_address(!STORES)); }
template <bool STORES> void access_stack(Issue& x) { on_stack<STORES>(x, x.short_address(!STORES)); }

template <bool STORES> void access_generic(Issue& x) {
  const auto addresses = x.long_address(!STORES);
  const Words offsets = lanewise([&](int l) { return u32(addresses[l]); });
  Cycle written = 0;
  for (Mask left = x.lanes; left; left &= ~x.lanes) {  // a window at a time
    const u64 window = addresses[first_lane(left)] >> 32 << 32;
    x.lanes = left & lanes_where([&](int l) { return addresses[l] - window == offsets[l]; });
    if (window == SHARED_WINDOW) in_shared_memory<STORES>(x, offsets);
    else if (window == LOCAL_WINDOW) on_stack<STORES>(x, offsets);
    else if (window == CONSTANT_WINDOW && !STORES) load_lanes(x, [&](int l) { return x.constant(0, offsets[l], x.instruction.bytes); });
    else in_global_memory<STORES>(x, addresses);
    x.written = written = std::max(written, x.written);
  }
}

inline void load_constant(Issue& x) {
  const Operand& source = x.operands[1];
  if (source.index == RZ && source.uniform == URZ && x.instruction.bytes >= 4) {
    for (int word = 0; word < x.instruction.bytes / 4; ++word) x.write(0, x.bits(1, word), word);
  } else {
    const Words offsets = x.short_address(1);
    load_lanes(x, [&](int l) { return x.constant(source.part, offsets[l], x.instruction.bytes); });
  }
  x.written = x.now + (x.instruction.is_uniform ? 0 : x.hardware.constant_latency);
}

// ldmatrix and stmatrix: eight lanes give the addresses of a matrix's rows.
template <bool STORES> void access_matrices(Issue& x) {
  const Words addresses = x.short_address(!STORES);
  const int matrices = x.instruction.size;
  for (int matrix = 0; matrix < matrices; ++matrix) {
    Words rows;
    if (STORES) rows = x.has(_MT88_) ? transposed(x.bits(1, matrix)) : x.bits(1, matrix);
    for (int row = 0; row < 8; ++row) {
      u8* place = x.in_shared(addresses[8 * matrix + row], 16);
      if (STORES) memcpy(place, &rows[4 * row], 16);
      else memcpy(&rows[4 * row], place, 16);
    }
    if (!STORES) x.write(0, x.has(_MT88_) ? transposed(rows) : rows, matrix);
  }
  x.written = x.pass_load_store(wavefronts(addresses, ALL_LANES >> (WARP_SIZE - 8 * matrices), 16)) + x.hardware.matrix_load_latency;
}

template <bool IS_GLOBAL> void atomic(Issue& x) {
  const int address = x.operands[0].kind == Kind::ADDRESS ? 0 : x.operands[0].is_predicate() ? 2 : 1;
  const Words offsets = x.short_address(address), given = x.has(_POPC_) ? broadcast(1u) : x.bits(address + 1);
  const auto addresses = x.long_address(address);
  Words old;
  for_lanes(x.lanes, [&](int l) {
    u32& word = *reinterpret_cast<u32*>(IS_GLOBAL ? x.in_global(addresses[l], 4, true) : x.in_shared(offsets[l], 4));
    old[l] = word;
    if (x.has(_INC_) && !x.has(_POPC_)) word = word >= given[l] ? 0 : word + 1;
    else word = x.has(_EXCH_) ? given[l] : combine(x, word, given[l], true);
  });
  if (address) x.write(address - 1, old);
  if (IS_GLOBAL) x.written = access_global(x, addresses, x.lanes, Route::PAST_L1) + x.hardware.global_atomic_latency;
  else x.written = x.pass_load_store(2 * wavefronts(offsets, x.lanes, 4)) + x.hardware.shared_atomic_latency;
}

inline void copy_async(Issue& x) {
  const Words to = x.short_address(0);
  const auto from = x.long_address(1);
  const u32 bytes = x.instruction.bytes;
  const Mask loading = x.count() > 2 ? x.lanes & x.predicate(2) : x.lanes;
  for_lanes(x.lanes & ~loading, [&](int l) { memset(x.in_shared(to[l], bytes), 0, bytes); });
  if (bytes == 16) for_lanes(loading, [&](int l) { memcpy(x.in_shared(to[l], 16), x.in_global(from[l], 16, false), 16); });
  else for_lanes(loading, [&](int l) { memcpy(x.in_shared(to[l], bytes), x.in_global(from[l], bytes, false), bytes); });
  const Cycle done = access_global(x, from, loading, x.has(_BYPASS_) ? Route::PAST_L1 : Route::THROUGH_L1, bytes / 4);
  x.warp.copies_done = std::max(x.warp.copies_done, done);
}

inline void commit_copies(Issue& x) {
  x.written = std::max<Cycle>(x.warp.copies_done, std::max<double>(x.sm.load_store.free_at, x.now) + x.hardware.commit_latency);
  if (const int scoreboard = x.instruction.listed.write_scoreboard; scoreboard < SCOREBOARDS)
    x.warp.copy_groups[scoreboard].push_back(x.written);
}

// Holds the warp until no more than its second operand's number of groups are pending.
INLINE void await_groups(Issue& x, std::deque<Cycle>& groups) {
  for (; groups.size() > x.scalar(1); groups.pop_front()) x.next = std::max(x.next, groups.front());
}

inline void await_copies(Issue& x) { await_groups(x, x.warp.copy_groups[x.operands[0].index]); }

inline void memory_barrier(Issue& x) {
  if (x.has(_CTA_)) x.next = x.now + x.hardware.block_fence_latency;
  else x.next = std::max<Cycle>(x.sm.stores_done, x.now + x.hardware.device_fence_latency);
  x.written = x.next;
}

inline void control_cache(Issue& x) {
  if (x.has(_IVALL_)) return x.sm.l1.clear();
  const auto addresses = x.long_address(0);
  // A prefetch from a bad address is dropped.
  access_global(x, addresses, x.lanes & lanes_where([&](int l) { return x.memory.on_host(addresses[l], 1, false) != nullptr; }), Route::PAST_L1);
}
