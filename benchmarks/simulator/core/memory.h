// Global memory: where its bytes lie on the host, and when they arrive from L2 and DRAM.
#pragma once
#include <queue>
#include <vector>

#include "hardware.h"  // which core.py writes from hardware.py
#include "instruction.h"

using Cycle = u32;
constexpr Cycle NEVER = ~0u;
constexpr u32 SECTOR_BYTES = 32, LINE_SECTORS = 4, LINE_BYTES = SECTOR_BYTES * LINE_SECTORS, ALL_SECTORS = 15;

// An address has its region's number above this bit. Region 0 holds the windows of generic addresses.
constexpr int REGION_SHIFT = 40;
constexpr u64 SHARED_WINDOW = 1ull << 32, LOCAL_WINDOW = 2ull << 32, CONSTANT_WINDOW = 3ull << 32;

struct Region {
  u64 address, bytes;
  u8* host;
  u64 writable;
};

// Serves requests in their order, each for as long as it takes.
struct Queue {
  double free_at = 0;
  INLINE double serve(double from, double cycles) { return free_at = std::max(free_at, from) + cycles; }
};

INLINE u32 scramble(u64 x) {
  x *= 0x9e3779b97f4a7c15;
  return (x ^ x >> 32) * 0xd6e8feb86659fd93 >> 40;
}

// Neighbouring units go to different ways, in an order that changes with each round, so that no stride has a favourite.
INLINE u32 interleave(u64 unit, u32 ways) { return (unit + scramble(unit / ways)) % ways; }

// It knows which sectors it holds, and from when. The data stays on the host.
class SectorCache {
 public:
  struct Line {
    Cycle arrival[LINE_SECTORS];  // 0 for an absent sector
    u32 dirty_sectors;
  };

  explicit SectorCache(double bytes) : sets(std::max(1.0, bytes / LINE_BYTES / WAYS)) {}
  void clear() { std::fill(sets.begin(), sets.end(), Set{}); }

  // The line of this number, which takes the least recently used one's place if it is absent.
  template <class Evict> INLINE Line& find(u64 number, Evict evict) {
    Set& set = sets[interleave(number, sets.size())];
    int way = 0;
    while (way < WAYS && set.numbers[way] != number) ++way;
    if (way == WAYS) {
      way = std::min_element(set.uses, set.uses + WAYS) - set.uses;
      evict(set.numbers[way], set.lines[way]);
      set.numbers[way] = number, set.lines[way] = {};
    }
    set.uses[way] = ++uses;
    return set.lines[way];
  }

 private:
  static constexpr int WAYS = 16;
  struct Set {
    u64 numbers[WAYS];
    u32 uses[WAYS];
    Line lines[WAYS];
  };
  std::vector<Set> sets;
  u32 uses = 0;
};

// An SM's connection to L2.
struct Port {
  int side;  // L2 has two halves, and each SM is near one
  Queue queue;
  std::priority_queue<Cycle, std::vector<Cycle>, std::greater<>> lines_in_flight;
};

class GlobalMemory {
 public:
  std::vector<Region> regions;  // by their numbers
  u64 dram_bytes = 0, l2_bytes = 0;

  explicit GlobalMemory(const Hardware& hardware)
      : hardware(hardware), l2(hardware.l2_bytes), slices(hardware.l2_slices), channels(hardware.dram_channels) {}

  // Null unless all bytes lie in one region, which must be writable for a store.
  INLINE u8* on_host(u64 address, u64 bytes, bool stores) const {
    if (address >> REGION_SHIFT >= regions.size()) return nullptr;
    const Region& region = regions[address >> REGION_SHIFT];
    const u64 offset = address - region.address;
    return offset < region.bytes && bytes <= region.bytes - offset && stores <= region.writable ? region.host + offset : nullptr;
  }

  // Puts a range into L2, as the kernel that wrote it would have.
  void warm(u64 address, u64 bytes) {
    for (u64 line = address / LINE_BYTES; line * LINE_BYTES < address + bytes; ++line)
      std::fill_n(find(line, 0).arrival, LINE_SECTORS, 1);
  }

  // When the sectors reach the SM, for a request that leaves it at `sent`. `prefetched` sectors only go as far as L2.
  Cycle load(Port& port, u64 line, u32 sectors, Cycle now, double sent, u32 prefetched = 0) {
    const double at_l2 = cross(port, line, sectors, now, sent);
    SectorCache::Line& held = find(line, now);
    double ready = at_l2;
    for (u32 sector = 0; sector < LINE_SECTORS; ++sector) {
      if ((sectors | prefetched) >> sector & 1 && !held.arrival[sector])
        held.arrival[sector] = std::max(use_dram(line, 1, now), at_l2) + hardware.dram_latency;
      if (sectors >> sector & 1) ready = std::max(ready, double(held.arrival[sector]));
    }
    const Cycle arrival = ready + round_trip(port, line);
    while (!port.lines_in_flight.empty() && port.lines_in_flight.top() <= now) port.lines_in_flight.pop();
    port.lines_in_flight.push(arrival);
    return arrival;
  }

  // When L2 has acknowledged the store.
  Cycle store(Port& port, u64 line, u32 sectors, Cycle now, double sent) {
    const double at_l2 = cross(port, line, sectors, now, sent);
    SectorCache::Line& held = find(line, now);
    held.dirty_sectors |= sectors;
    for (u32 sector = 0; sector < LINE_SECTORS; ++sector)
      if (sectors >> sector & 1 && !held.arrival[sector]) held.arrival[sector] = 1;
    return at_l2 + round_trip(port, line);
  }

 private:
  const Hardware& hardware;
  SectorCache l2;
  std::vector<Queue> slices, channels;

  u32 channel_of(u64 line) const { return interleave(line / u32(hardware.dram_interleave_bytes / LINE_BYTES), channels.size()); }

  double round_trip(const Port& port, u64 line) const {
    return hardware.l2_latency + (int(channel_of(line) % 2) != port.side ? hardware.far_l2_latency : 0);
  }

  INLINE double cross(Port& port, u64 line, u32 sectors, Cycle now, double sent) {
    const u32 bytes = SECTOR_BYTES * __builtin_popcount(sectors);
    l2_bytes += bytes;
    const double served = slices[interleave(line, slices.size())].serve(now, bytes * slices.size() / hardware.l2_bytes_per_cycle);
    return std::max(port.queue.serve(sent, bytes / hardware.sm_bytes_per_cycle), served);
  }

  INLINE double use_dram(u64 line, u32 sectors, Cycle now) {
    dram_bytes += sectors * SECTOR_BYTES;
    return channels[channel_of(line)].serve(now, sectors * SECTOR_BYTES * channels.size() / hardware.dram_bytes_per_cycle);
  }

  INLINE SectorCache::Line& find(u64 line, Cycle now) {
    return l2.find(line, [&](u64 evicted, const SectorCache::Line& old) {
      if (old.dirty_sectors) use_dram(evicted, __builtin_popcount(old.dirty_sectors), now);
    });
  }
};
