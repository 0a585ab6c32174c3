// An instruction as sass.py hands it over, and as the core keeps it.
#pragma once
#include <string>

#include "lanes.h"

constexpr int RZ = 255, URZ = 63, PT = 7, SCOREBOARDS = 6, MOST_OPERANDS = 9;

// In the order of sass.py's Kind.
enum class Kind : u8 { NONE, REGISTER, UNIFORM, PREDICATE, UNIFORM_PREDICATE, IMMEDIATE, CONSTANT, ADDRESS, NAMED, UNKNOWN };
// In the order of sass.py's _SPECIAL_REGISTERS.
enum Special { TID_X, TID_Y, TID_Z, CTAID_X, CTAID_Y, CTAID_Z, LANE_ID, LOWER_LANES, SHARED_WINDOW_HIGH, ZERO };

struct Operand {
  i64 value;      // an immediate, or an address's offset
  Kind kind;
  u8 index;       // of the register, predicate or scoreboard
  u8 uniform;     // the uniform register that an address adds
  u8 part;        // a half or a byte counted from 1, a constant's bank, or a descriptor's transposed sides
  bool negated, absolute, inverted;
  bool wide;      // an address's register is a pair

  bool is_predicate() const { return kind == Kind::PREDICATE || kind == Kind::UNIFORM_PREDICATE; }
};

struct Listed {
  Operand guard, operands[MOST_OPERANDS];
  char opcode[58];  // with its modifiers
  u8 count;         // of operands
  // ptxas's control codes. A scoreboard of 7 is none.
  u8 stall, write_scoreboard, read_scoreboard, awaited_scoreboards;
  bool ends_group;  // of wgmma products
};

// The modifiers that change what an instruction does. The opcode table lists those that each one takes.
#define MODIFIERS(M)                                                                                                  \
  M(A0T1) M(A0TR) M(A1T0) M(ALL) M(AND) M(ANY) M(ARRIVE) M(ART0) M(ARV) M(ARVCNT) M(B1) M(B2) M(B3) M(BF16) M(BF16_V2)        \
  M(BFLY) M(BYPASS) M(CCTL) M(CEIL) M(CONV) M(COS) M(CTA) M(DEPBAR) M(DIV) M(E4M3) M(E5M2) M(EX) M(EX2) M(EXCH)       \
  M(F16) M(F32) M(FLOOR) M(FTZ) M(HI) M(IDX) M(INC) M(IVALL) M(LG2) M(LTC128B) M(MAX) M(MIN) M(MT88) M(NAN) M(OR)     \
  M(POPC) M(R) M(RCP) M(RED) M(RELU) M(RM) M(RP) M(RSQ) M(RZ) M(S8) M(S16) M(S32) M(S64) M(SAT) M(SH) M(SIN)          \
  M(SQRT) M(STRONG) M(SUM) M(SX32) M(TANH) M(TRUNC) M(TRYWAIT) M(U) M(U8) M(U16) M(U32) M(U64) M(UNPACK_B) M(UP)      \
  M(W) M(WIDE) M(X) M(XOR) M(F64)
#define AS_ENUMERATOR(name) _##name##_,
#define AS_TEXT(name) #name,
enum Modifier { MODIFIERS(AS_ENUMERATOR) MODIFIER_COUNT };
constexpr const char* MODIFIER_NAMES[] = {MODIFIERS(AS_TEXT)};
static_assert(MODIFIER_COUNT <= 128, "an instruction has a bit for each");

// The units of an SM's partition that take instructions at a limited rate.
enum Pipe : u8 { NO_PIPE, ALU, FMA, SPECIAL_FUNCTIONS, TENSOR, UNIFORM_PIPE, LOAD_STORE, PIPE_COUNT };

// A comparison is true in some of these cases.
enum Relation { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

struct Issue;

struct Instruction {
  void (*execute)(Issue&);
  unsigned __int128 modifiers = 0;
  Pipe pipe;
  u8 interval;           // cycles until the pipe takes another
  bool is_uniform;       // it works on uniform registers, once for the warp
  bool leaves_sm;        // so its order among other SMs' instructions matters
  bool copies_async;
  u8 relations = 0;
  u8 bytes = 4;          // of a lane's access
  u16 size = 1;          // ldmatrix's matrices, a tensor map's rank, or wgmma's N
  Listed listed;

  INLINE bool has(Modifier modifier) const { return modifiers >> modifier & 1; }
};

struct Fault {
  std::string message;
};
