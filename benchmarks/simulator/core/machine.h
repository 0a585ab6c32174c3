// The state of warps, blocks and SMs.
#pragma once
#include <deque>
#include <memory>
#include <unordered_map>

#include "memory.h"

constexpr int PARTITIONS = 4, NAMED_BARRIERS = 16, CONVERGENCE_BARRIERS = 16, CONSTANT_BANKS = 5;

struct Block;
struct Partition;
struct Sm;

// Lanes of a warp that stand at the same instruction.
struct Path {
  static constexpr int RUNNING = -1, AT_WARP_SYNC = CONVERGENCE_BARRIERS;
  u32 pc;
  Mask lanes;
  int waits_at = RUNNING;  // or else a convergence barrier's number
  Mask awaited = 0;        // at a warp sync
};

// What one warp spent on one instruction.
struct Sample {
  u32 cycles, issues;
  Cycle first_issue;
};

struct Warp {
  Cycle ready_at = 0;  // by the last instruction's stall count, or by what that one waits for
  Cycle scoreboards[SCOREBOARDS] = {};
  Path path = {0, ALL_LANES};
  Mask live = ALL_LANES;
  Mask predicates[8] = {0, 0, 0, 0, 0, 0, 0, ALL_LANES}, uniform_predicates[8] = {0, 0, 0, 0, 0, 0, 0, ALL_LANES};
  Block* block;
  Partition* partition;
  int number;
  std::vector<Path> other_paths;
  Mask convergence_barriers[CONVERGENCE_BARRIERS] = {};
  Cycle copies_done = 0, products_done = 0;
  std::deque<Cycle> copy_groups[SCOREBOARDS], product_groups;
  bool barrier_result = false;
  std::vector<u8> stacks;
  std::vector<Sample> samples;  // by instruction, when profiling
  u32 last_pc = 0;
  Cycle last_issue = 0;
  u32 uniforms[URZ + 2] = {};  // RZ and URZ have a neighbour, so that they can be read as pairs
  Words registers[RZ + 4] = {};

  void wake(Cycle at);
};

struct Mbarrier {
  int expected = 0, pending = 0, bytes = 0, phase = 0;
  std::vector<Warp*> sleepers;

  void update(int arrivals, int more_bytes, Cycle at) {
    pending -= arrivals, bytes += more_bytes;
    if (pending > 0 || bytes) return;
    phase ^= 1, pending += expected;
    for (Warp* warp : sleepers) warp->wake(at);
    sleepers.clear();
  }
};

struct NamedBarrier {
  int arrived = 0, expected = 0;  // warps; none are expected where it is for the whole block
  bool any = false, all = true;
  std::vector<Warp*> sleepers;
};

struct Block {
  u32 index[3];
  int live_warps;
  Sm* sm;
  std::vector<u8> shared;
  std::vector<std::unique_ptr<Warp>> warps;
  NamedBarrier barriers[NAMED_BARRIERS];
  std::unordered_map<u32, Mbarrier> mbarriers;  // by their addresses
};

// A quarter of an SM, which issues one instruction a cycle.
struct Partition {
  Cycle next_look = NEVER;  // no warp is ready before
  Cycle pipe_free_at[PIPE_COUNT] = {};
  std::vector<Warp*> warps;  // the oldest first
  Warp* last_issuer = nullptr;
};

inline void Warp::wake(Cycle at) { ready_at = at, partition->next_look = std::min(partition->next_look, at); }

// What an asynchronous copy tells an mbarrier once it has landed.
struct Signal {
  Cycle at;
  Mbarrier* mbarrier;
  int arrivals, bytes;
  std::shared_ptr<Block> block;  // which may end first
  bool operator<(const Signal& other) const { return at > other.at; }
};

struct Sm {
  Cycle now = 0, stores_done = 0;
  Partition partitions[PARTITIONS];
  Queue load_store, tma;  // the first is the path to shared memory and L1
  Port port;
  SectorCache l1;
  std::priority_queue<Signal> signals;
  std::vector<std::shared_ptr<Block>> blocks;
  int vacancies = 0;

  Sm(int number, double l1_bytes) : port{number % 2}, l1(l1_bytes) {}

  void signal(Cycle at, Block& block, Mbarrier& mbarrier, int arrivals, int bytes) {
    const auto owner = std::find_if(blocks.begin(), blocks.end(), [&](auto& each) { return each.get() == &block; });
    signals.push({at, &mbarrier, arrivals, bytes, *owner});
  }
};

struct Bank {
  const u8* bytes;
  u64 size;
};

// As core.py's LaunchRecord.
struct Launch {
  u32 grid[3], block[3];
  u32 shared_bytes, stack_bytes, blocks_per_sm, profiles;
  Bank constants[CONSTANT_BANKS];
};
