// The functions that core.py calls.
#include <map>

#include "scheduler.h"

struct Gpu {
  const Hardware hardware;
  GlobalMemory memory{hardware};
  Cycle now = 1;
  std::unique_ptr<Run> run;
  std::string fault;
};

using Code = std::vector<Instruction>;

extern "C" {

Gpu* create_gpu(const Hardware* hardware) { return new Gpu{*hardware}; }
void destroy_gpu(Gpu* gpu) { delete gpu; }

// Marks the instructions that the simulator lacks in `lacking`. Only executing one is a fault.
Code* load_code(const Hardware* hardware, const Listed* listing, u32 count, bool* lacking) {
  std::map<std::string, Instruction> decoded;
  Code* code = new Code;
  for (const Listed* listed = listing; listed < listing + count; ++listed) {
    if (!decoded.count(listed->opcode)) decoded[listed->opcode] = decode(*hardware, listed->opcode);
    Instruction& instruction = code->emplace_back(decoded[listed->opcode]);
    instruction.listed = *listed;
    for (const Operand& operand : listed->operands)
      if (operand.kind == Kind::UNKNOWN && instruction.execute != do_nothing) instruction.execute = refuse;
    *lacking++ = instruction.execute == refuse;
  }
  return code;
}
void unload_code(Code* code) { delete code; }

void warm_l2(Gpu* gpu, u64 address, u64 bytes) { gpu->memory.warm(address, bytes); }

void start_launch(Gpu* gpu, const Code* code, const Launch* launch, const Region* regions, u32 count) {
  gpu->memory.regions.clear();
  for (const Region* region = regions; region < regions + count; ++region) {
    const u64 number = region->address >> REGION_SHIFT;
    gpu->memory.regions.resize(std::max(gpu->memory.regions.size(), number + 1));
    gpu->memory.regions[number] = *region;
  }
  gpu->memory.dram_bytes = gpu->memory.l2_bytes = 0;
  gpu->fault.clear();
  gpu->run = std::make_unique<Run>(gpu->hardware, gpu->memory, *code, *launch, gpu->now);
}

// True while the launch has neither ended nor faulted.
bool advance_launch(Gpu* gpu, u64 instructions) {
  try {
    return gpu->run->advance(instructions);
  } catch (const Fault& fault) {
    gpu->fault = fault.message;
    return false;
  }
}

// Empty unless the launch faulted.
const char* read_fault(Gpu* gpu, u32* pc) {
  *pc = gpu->run->faulting_pc;
  return gpu->fault.c_str();
}

// A profiled launch fills `samples` for each warp of the block that ended last.
void finish_launch(Gpu* gpu, Totals* totals, Sample* samples) {
  *totals = gpu->run->totals;
  totals->dram_bytes = gpu->memory.dram_bytes, totals->l2_bytes = gpu->memory.l2_bytes;
  if (const auto& block = gpu->run->last_block)
    for (const auto& warp : block->warps) samples = std::copy(warp->samples.begin(), warp->samples.end(), samples);
  gpu->now += totals->cycles;
  gpu->run.reset();
}
}
