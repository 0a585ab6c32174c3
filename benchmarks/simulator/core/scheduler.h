// Runs one launch: blocks onto SMs, and in each partition the warp that issues next.
// SMs meet only in global memory, so each runs ahead by itself until it comes to an access that another might precede.
#pragma once
#include "opcodes.h"

// As core.py's Totals.
struct Totals {
  u64 cycles, instructions, tensor_cycles, dram_bytes, l2_bytes;
};

class Run {
 public:
  Totals totals = {};
  std::shared_ptr<Block> last_block;  // to end
  u32 faulting_pc = 0;

  Run(const Hardware& hardware, GlobalMemory& memory, const std::vector<Instruction>& code, const Launch& launch, Cycle start)
      : hardware(hardware), memory(memory), code(code), launch(launch), start(start) {
    const double l1_bytes = hardware.sm_memory_bytes - launch.blocks_per_sm * launch.shared_bytes;
    for (int number = 0; number < hardware.sm_count; ++number) sms.emplace_back(number, l1_bytes);
    for (u32 round = 0; round < launch.blocks_per_sm; ++round)
      for (Sm& sm : sms) start_block(sm, start + started_blocks / hardware.blocks_started_per_cycle);
    for (size_t number = 0; number < sms.size(); ++number) order.push({sms[number].now = start, number});
  }

  // False once the launch has ended. It returns after about this many instructions, so that the caller can be interrupted.
  bool advance(u64 instructions) {
    for (pause_at = totals.instructions + instructions; !order.empty() && totals.instructions < pause_at;) {
      const int number = order.top().second;
      order.pop();
      Sm& sm = sms[number];
      if (run_sm(sm, order.empty() ? NEVER : order.top().first + SLACK)) order.push({sm.now, number});
    }
    return !order.empty();
  }

 private:
  // Accesses this close in time may reach L2 in either order. Longer turns keep an SM's state in the host's caches.
  static constexpr Cycle SLACK = 16;

  const Hardware& hardware;
  GlobalMemory& memory;
  const std::vector<Instruction>& code;
  const Launch launch;
  const Cycle start;
  std::deque<Sm> sms;
  std::priority_queue<std::pair<Cycle, int>, std::vector<std::pair<Cycle, int>>, std::greater<>> order;
  u64 started_blocks = 0, pause_at = 0;

  void start_block(Sm& sm, Cycle at) {
    const u32* grid = launch.grid;
    if (started_blocks == u64(grid[0]) * grid[1] * grid[2]) return;
    const u64 number = started_blocks++;
    const u32 threads = launch.block[0] * launch.block[1] * launch.block[2];
    const int warps = (threads + WARP_SIZE - 1) / WARP_SIZE;
    Block& block = *sm.blocks.emplace_back(new Block{{u32(number % grid[0]), u32(number / grid[0] % grid[1]), u32(number / grid[0] / grid[1])}, warps, &sm});
    block.shared.assign(launch.shared_bytes, 0xff);  // NaN in every float type
    for (int index = 0; index < warps; ++index) {
      Warp& warp = *block.warps.emplace_back(new Warp);
      warp.block = &block, warp.number = index, warp.partition = &sm.partitions[index % PARTITIONS];
      warp.path.lanes = warp.live = lanes_where([&](int l) { return u32(index * WARP_SIZE + l) < threads; });
      warp.stacks.resize(WARP_SIZE * launch.stack_bytes);
      if (launch.profiles) warp.samples.resize(code.size());
      warp.partition->warps.push_back(&warp);
      warp.wake(warp.last_issue = at + index);
    }
  }

  void end_block(Sm& sm, Block* block) {
    for (Partition& partition : sm.partitions) {
      std::vector<Warp*>& warps = partition.warps;
      warps.erase(std::remove_if(warps.begin(), warps.end(), [&](Warp* warp) { return warp->block == block; }), warps.end());
      if (partition.last_issuer && partition.last_issuer->block == block) partition.last_issuer = nullptr;
    }
    const auto place = std::find_if(sm.blocks.begin(), sm.blocks.end(), [&](auto& each) { return each.get() == block; });
    if (sm.now + 1 - start >= totals.cycles) totals.cycles = sm.now + 1 - start, last_block = *place;
    sm.blocks.erase(place);
    ++sm.vacancies;
  }

  // False once the SM has nothing left to do.
  bool run_sm(Sm& sm, Cycle horizon) {
    while (totals.instructions < pause_at) {
      if (sm.vacancies && sm.now > horizon) return true;
      for (; sm.vacancies; --sm.vacancies) start_block(sm, sm.now + hardware.block_start_latency);
      if (sm.blocks.empty()) return false;
      for (; !sm.signals.empty() && sm.signals.top().at <= sm.now; sm.signals.pop())
        sm.signals.top().mbarrier->update(sm.signals.top().arrivals, sm.signals.top().bytes, sm.now);
      for (Partition& partition : sm.partitions)
        if (partition.next_look <= sm.now && !take_turn(sm, partition, horizon)) return true;
      if (sm.vacancies) continue;
      Cycle next = sm.signals.empty() ? NEVER : sm.signals.top().at;
      for (const Partition& partition : sm.partitions) next = std::min(next, partition.next_look);
      if (next == NEVER) report_deadlock(sm);
      sm.now = std::max(sm.now + 1, next);
    }
    return true;
  }

  [[noreturn]] void report_deadlock(const Sm& sm) {
    for (const auto& warp : sm.blocks[0]->warps)
      if (warp->live) faulting_pc = warp->last_pc;
    throw Fault{"deadlock: every warp of a block waits"};
  }

  INLINE Cycle earliest_issue(Sm& sm, const Partition& partition, const Warp& warp) {
    if (warp.ready_at > sm.now) return warp.ready_at;
    const Instruction& instruction = code[warp.path.pc];
    Cycle at = instruction.pipe == NO_PIPE ? 0 : partition.pipe_free_at[instruction.pipe];
    for_lanes(instruction.listed.awaited_scoreboards, [&](int scoreboard) { at = std::max(at, warp.scoreboards[scoreboard]); });
    if (instruction.pipe == LOAD_STORE)
      at = std::max({double(at), sm.load_store.free_at - hardware.load_store_queue, sm.port.queue.free_at - hardware.port_queue});
    if (at <= sm.now && instruction.copies_async) {
      auto& in_flight = sm.port.lines_in_flight;
      while (!in_flight.empty() && in_flight.top() <= sm.now) in_flight.pop();
      if (in_flight.size() >= hardware.lines_in_flight) return in_flight.top();
    }
    return at;
  }

  // The warp that issued last goes on if it can, and else the oldest. False if other SMs must catch up first.
  INLINE bool take_turn(Sm& sm, Partition& partition, Cycle horizon) {
    Warp* chosen = nullptr;
    Cycle others_at = NEVER;
    for (Warp* warp : partition.warps) {
      const Cycle at = earliest_issue(sm, partition, *warp);
      if (at > sm.now || chosen) others_at = std::min(others_at, std::max(at, sm.now + 1));
      if (at <= sm.now && (!chosen || warp == partition.last_issuer)) chosen = warp;
    }
    if (chosen && code[chosen->path.pc].leaves_sm && sm.now > horizon) return false;
    partition.next_look = others_at;
    if (chosen) issue(sm, *(partition.last_issuer = chosen));
    return true;
  }

  // A wait at a barrier counts for the barrier, and one for an operand or a pipe for the instruction that needs it.
  void sample(Warp& warp, Cycle now) {
    const Cycle ready = std::max(warp.ready_at, warp.last_issue);
    warp.samples[warp.last_pc].cycles += ready - warp.last_issue;
    Sample& own = warp.samples[warp.path.pc];
    own.cycles += now - ready;
    if (!own.issues++) own.first_issue = now - start;
  }

  INLINE void issue(Sm& sm, Warp& warp) {
    const Cycle now = sm.now;
    const u32 pc = faulting_pc = warp.path.pc;
    const Instruction& instruction = code[pc];
    const Listed& listed = instruction.listed;
    if (launch.profiles) sample(warp, now);
    warp.last_pc = pc, warp.last_issue = now;
    Issue x = {hardware, launch, memory, sm, warp, instruction, listed.operands, now};
    x.lanes = warp.path.lanes & x.predicate(listed.guard);
    x.read = x.written = now + hardware.operand_latency, x.next = now + std::max<int>(listed.stall, 1), x.next_pc = pc + 1;
    if (x.lanes) {
      x.written = now + (instruction.pipe == SPECIAL_FUNCTIONS ? hardware.special_function_latency : hardware.result_latency);
      if (instruction.pipe == LOAD_STORE) x.read = std::max<double>(now, sm.load_store.free_at) + hardware.load_store_operand_latency;
      instruction.execute(x);
    }
    if (listed.write_scoreboard < SCOREBOARDS) raise(warp.scoreboards[listed.write_scoreboard], x.written);
    if (listed.read_scoreboard < SCOREBOARDS) raise(warp.scoreboards[listed.read_scoreboard], std::min(x.read, x.written));
    warp.partition->pipe_free_at[instruction.pipe] = now + instruction.interval;
    ++totals.instructions, totals.tensor_cycles += x.tensor_cycles;
    warp.path.pc = x.next_pc;
    warp.wake(x.next);
    if (x.regroups) regroup(warp);
    if (warp.live && warp.path.pc >= code.size()) throw Fault{"a jump out of the kernel"};
    if (!warp.live && !warp.block->live_warps) end_block(sm, warp.block);
  }

  static INLINE void raise(Cycle& time, Cycle to) { time = std::max(time, to); }
};
