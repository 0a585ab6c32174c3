// Branches, the divergence of a warp's lanes, and the barriers of a block.
#pragma once
#include "issue.h"

constexpr int INSTRUCTION_BYTES = 16;

// Joins the paths that have met, frees those whose lanes have all come, and goes on with the one that is furthest back.
inline void regroup(Warp& warp) {
  std::vector<Path> paths;
  warp.other_paths.push_back(warp.path);
  for (const Path& path : warp.other_paths) {
    const auto same = std::find_if(paths.begin(), paths.end(), [&](const Path& other) {
      return path.waits_at != Path::RUNNING && other.waits_at == path.waits_at && other.pc == path.pc;
    });
    if (same != paths.end()) same->lanes |= path.lanes, same->awaited |= path.awaited;
    else if (path.lanes) paths.push_back(path);
  }
  for (Path& path : paths) {
    const int barrier = path.waits_at;
    if (barrier == Path::RUNNING) continue;
    if (barrier == Path::AT_WARP_SYNC) {
      if (!(path.awaited & warp.live & ~path.lanes)) path.waits_at = Path::RUNNING;
      continue;
    }
    Mask missing = warp.convergence_barriers[barrier] & warp.live;
    for (const Path& other : paths) missing &= other.waits_at == barrier ? ~other.lanes : ALL_LANES;
    for (Path& other : paths)
      if (!missing && other.waits_at == barrier) other.waits_at = Path::RUNNING;
  }
  if (paths.empty()) return warp.other_paths.clear();
  const auto rank = [](const Path& path) { return std::pair(path.waits_at != Path::RUNNING, path.pc); };
  const auto chosen = std::min_element(paths.begin(), paths.end(), [&](auto& a, auto& b) { return rank(a) < rank(b); });
  if (chosen->waits_at != Path::RUNNING) throw Fault{"deadlock: the lanes of a warp wait for each other in different places"};
  warp.path = *chosen;
  paths.erase(chosen);
  warp.other_paths = paths;
}

// False if some of these lanes are elsewhere. The instruction then runs again once they have come.
INLINE bool converge(Issue& x, Mask awaited) {
  Path& path = x.warp.path;
  if (!(awaited & x.warp.live & ~path.lanes)) return true;
  path.waits_at = Path::AT_WARP_SYNC, path.awaited = awaited;
  x.next_pc = path.pc, x.regroups = true, x.next = x.now + x.hardware.branch_latency;
  return false;
}

inline void sync_warp(Issue& x) { converge(x, x.count() ? x.scalar(0) : ALL_LANES); }

INLINE void jump(Issue& x, Mask jumping, u32 address) {
  if (!jumping) return;
  if (jumping == x.warp.path.lanes) {
    x.next_pc = address / INSTRUCTION_BYTES;
  } else {
    x.warp.path.lanes &= ~jumping, x.regroups = true;
    x.warp.other_paths.push_back({address / INSTRUCTION_BYTES, jumping});
  }
  x.next += x.hardware.branch_latency;
}

// Those of the guard's lanes for which a leading predicate is true too.
INLINE Mask agreeing_lanes(const Issue& x) { return x.operands[0].is_predicate() ? x.lanes & x.predicate(0) : x.lanes; }

inline void branch(Issue& x) {
  const u32 target = x.scalar(x.count() - 1);
  // ptxas has a slow way for a warp that has diverged. Here the lanes wait for each other instead.
  if (x.has(_DIV_) || x.has(_CONV_)) {
    if (converge(x, x.count() > 1 ? x.scalar(x.count() - 2) : ALL_LANES) && x.has(_CONV_)) jump(x, x.lanes, target);
    return;
  }
  const Mask jumping = agreeing_lanes(x), together = x.warp.path.lanes;
  if (!x.has(_U_)) return jump(x, jumping, target);
  // A uniform branch keeps the lanes together. It is taken if all of them want it, or with ANY if one does.
  jump(x, (x.has(_ANY_) ? jumping != 0 : jumping == together) ? together : 0, target);
}

// sass.py makes the second operand an offset from the kernel's start.
inline void branch_to_register(Issue& x) {
  const Words targets = x.bits(0);
  for (Mask left = x.lanes; left;) {
    const u32 target = targets[first_lane(left)];
    const Mask jumping = left & lanes_where([&](int l) { return targets[l] == target; });
    jump(x, jumping, target + x.scalar(1));
    left &= ~jumping;
  }
}

inline void open_divergence(Issue& x) { x.warp.convergence_barriers[x.operands[0].index] = x.warp.path.lanes; }

inline void leave_divergence(Issue& x) {
  x.warp.convergence_barriers[x.operands[x.count() - 1].index] &= ~agreeing_lanes(x);
  x.regroups = true;
}

inline void close_divergence(Issue& x) {
  const int barrier = x.operands[0].index;
  if (!(x.warp.convergence_barriers[barrier] & x.warp.live & ~x.warp.path.lanes)) return;
  x.warp.path.waits_at = barrier, x.regroups = true, x.next += x.hardware.branch_latency;
}

// Returns when the barrier opens, if that is known yet.
inline Cycle open_if_complete(Issue& x, NamedBarrier& barrier) {
  if (!barrier.arrived || barrier.arrived < (barrier.expected ? barrier.expected : x.warp.block->live_warps)) return NEVER;
  const Cycle opens = std::max<double>(x.now, x.sm.load_store.free_at) + x.hardware.barrier_latency;
  for (Warp* warp : barrier.sleepers) warp->barrier_result = x.has(_AND_) ? barrier.all : barrier.any, warp->wake(opens);
  barrier.sleepers.clear(), barrier.arrived = 0, barrier.any = false, barrier.all = true;
  return opens;
}

inline void named_barrier(Issue& x) {
  if (!converge(x, ALL_LANES)) return;
  NamedBarrier& barrier = x.warp.block->barriers[x.scalar(0) % NAMED_BARRIERS];
  barrier.expected = x.count() > 1 && !x.operands[1].is_predicate() ? x.scalar(1) / WARP_SIZE : 0;
  if (x.has(_RED_)) {
    const Mask ayes = x.predicate(x.count() - 1) & x.lanes;
    barrier.any |= ayes != 0, barrier.all &= ayes == x.lanes;
  }
  ++barrier.arrived;
  if (!x.has(_ARV_)) barrier.sleepers.push_back(&x.warp);
  const Cycle opens = open_if_complete(x, barrier);
  if (!x.has(_ARV_)) x.next = opens;
}

inline void read_barrier_result(Issue& x) {
  x.write_predicate(1, x.warp.barrier_result ? ALL_LANES : 0);
  x.written = x.now + x.hardware.barrier_result_latency;
}

inline void exit_lanes(Issue& x) {
  const Mask leaving = agreeing_lanes(x);
  x.warp.live &= ~leaving, x.warp.path.lanes &= ~leaving, x.regroups = true;
  if (x.warp.live) return;
  x.next = NEVER;
  --x.warp.block->live_warps;
  for (NamedBarrier& barrier : x.warp.block->barriers) open_if_complete(x, barrier);
}

// Registers are not scarce here, so a warp that asks for more gets them.
inline void set_register_count(Issue& x) {
  if (x.count() > 1) x.write_predicate(0, ALL_LANES);
}

inline void do_nothing(Issue&) {}
