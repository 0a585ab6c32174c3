// Which function executes each opcode, which pipe takes it, and which modifiers the function knows.
#pragma once
#include <regex>
#include <sstream>

#include "control.h"
#include "doubles.h"
#include "tensor_cores.h"

enum Trait { LEAVES_SM = 1, COPIES_ASYNC = 2 };

struct Opcode {
  const char* name;
  const char* uniform_name;  // of its twin for uniform registers
  void (*execute)(Issue&);
  Pipe pipe;
  std::string modifiers;  // a pattern for each one; any other makes the instruction unknown
  int traits = 0;
};

const std::string ROUNDING = "FTZ|RZ|RM|RP|SAT", COMPARISON = "(LT|EQ|LE|GT|NE|GE)|AND|OR|XOR";
const std::string REAL_COMPARISON = COMPARISON + "|(LT|EQ|LE|GT|NE|GE)U|NUM|NAN";
const std::string WIDTH = "[US](8|16)|64|128", INTEGER = "[US](8|16|32|64)", WHOLE = "FTZ|CEIL|FLOOR|TRUNC";
const std::string GLOBAL = "E|STRONG|GPU|SM|SYS|CONSTANT|E[FLN]|NA|LTC(64|128|256)B";
const std::string ATOMIC = "ADD|INC|MIN|MAX|AND|OR|XOR|EXCH|S32|32";

const Opcode OPCODES[] = {
    {"MOV", "UMOV", move, ALU, ""},
    {"VIADD", "", add_two, ALU, ""},
    {"IADD3", "UIADD3", add_three, ALU, "X"},
    {"IMAD", "UIMAD", multiply_add, FMA, "MOV|IADD|SHL|U32|WIDE|HI|X"},
    {"LEA", "ULEA", shift_and_add, ALU, "HI|X|SX32"},
    {"SHF", "USHF", funnel_shift, ALU, "L|R|W|HI|[US](32|64)"},
    {"LOP3", "ULOP3", logic, ALU, "LUT"},
    {"PLOP3", "UPLOP3", predicate_logic, ALU, "LUT"},
    {"ISETP", "UISETP", compare_integers, ALU, COMPARISON + "|U32|EX"},
    {"SEL", "USEL", select_integer, ALU, ""},
    {"VIMNMX", "", extreme_of_two, ALU, "U32|RELU"},
    {"VIMNMX3", "", extreme_of_three, ALU, "U32|RELU"},
    {"VIADDMNMX", "", add_then_extreme, ALU, "U32|RELU"},
    {"PRMT", "UPRMT", permute_bytes, ALU, ""},
    {"P2R", "UP2UR", predicates_to_register, ALU, "B[123]"},
    {"R2P", "", register_to_predicates, ALU, ""},
    {"FLO", "UFLO", find_leading_one, SPECIAL_FUNCTIONS, "U32|SH"},
    {"POPC", "UPOPC", count_ones, SPECIAL_FUNCTIONS, ""},
    {"BREV", "UBREV", reverse_bits, SPECIAL_FUNCTIONS, ""},
    {"IABS", "", absolute_value, ALU, ""},
    {"SGXT", "USGXT", extend_sign, ALU, "U32"},
    {"BMSK", "UBMSK", make_bit_mask, ALU, ""},

    {"FADD", "", add_floats, FMA, ROUNDING},
    {"FMUL", "", multiply_floats, FMA, ROUNDING},
    {"FFMA", "", multiply_add_floats, FMA, ROUNDING},
    {"FSETP", "", compare_floats, ALU, REAL_COMPARISON + "|FTZ"},
    {"DADD", "", add_doubles, FMA, ""},
    {"DMUL", "", multiply_doubles, FMA, ""},
    {"DSETP", "", compare_doubles, FMA, REAL_COMPARISON},
    {"FSEL", "", select_float, ALU, "FTZ"},
    {"FMNMX", "", extreme_of_floats, ALU, "FTZ|NAN"},
    {"FCHK", "", check_division, SPECIAL_FUNCTIONS, ""},
    {"MUFU", "", special_function, SPECIAL_FUNCTIONS, "EX2|LG2|RCP|RSQ|SQRT|SIN|COS|TANH"},
    {"FRND", "", round_float, SPECIAL_FUNCTIONS, WHOLE},
    {"F2I", "", float_to_integer, SPECIAL_FUNCTIONS, WHOLE + "|NTZ|" + INTEGER},
    {"I2F", "", integer_to_float, SPECIAL_FUNCTIONS, "RZ|RM|RP|B?F16|" + INTEGER},
    {"I2FP", "", integer_to_float, ALU, "RZ|F32|[US]32"},
    {"F2F", "", narrow_float, SPECIAL_FUNCTIONS, "B?F16|F32|F64"},
    {"F2FP", "", convert_pair, ALU, "B?F16|F32|E4M3|E5M2|SATFINITE|PACK_AB|PACK_AB_MERGE_C|UNPACK_B|RZ"},
    {"HADD2", "", add_halves, FMA, "BF16_V2|F32"},
    {"HMUL2", "", multiply_halves, FMA, "BF16_V2"},
    {"HFMA2", "", multiply_add_halves, FMA, "BF16_V2|MMA"},

    {"S2R", "S2UR", read_special, ALU, ""},
    {"CS2R", "", clear_registers, ALU, "32"},
    {"R2UR", "", register_to_uniform, ALU, ""},
    {"SHFL", "", shuffle, LOAD_STORE, "IDX|UP|DOWN|BFLY"},
    {"VOTE", "VOTEU", vote, ALU, "ANY|ALL|EQ"},
    {"REDUX", "", reduce, ALU, "SUM|MIN|MAX|OR|XOR|S32"},
    {"MATCH", "", match, ALU, "ANY"},
    {"ELECT", "", elect, ALU, ""},
    {"MOVM", "", transpose_matrix, LOAD_STORE, "16|MT88"},

    {"LDC", "ULDC", load_constant, ALU, WIDTH},
    {"LDS", "", access_shared<false>, LOAD_STORE, WIDTH},
    {"STS", "", access_shared<true>, LOAD_STORE, WIDTH},
    {"LDL", "", access_stack<false>, LOAD_STORE, WIDTH + "|LU"},
    {"STL", "", access_stack<true>, LOAD_STORE, WIDTH},
    {"LDG", "", access_generic<false>, LOAD_STORE, WIDTH + "|" + GLOBAL, LEAVES_SM},
    {"STG", "", access_generic<true>, LOAD_STORE, WIDTH + "|" + GLOBAL, LEAVES_SM},
    {"LD", "", access_generic<false>, LOAD_STORE, WIDTH + "|" + GLOBAL, LEAVES_SM},
    {"ST", "", access_generic<true>, LOAD_STORE, WIDTH + "|" + GLOBAL, LEAVES_SM},
    {"LDSM", "", access_matrices<false>, LOAD_STORE, "16|MT?88|2|4"},
    {"STSM", "", access_matrices<true>, LOAD_STORE, "16|MT?88|2|4"},
    {"ATOMS", "", atomic<false>, LOAD_STORE, ATOMIC + "|POPC"},
    {"ATOMG", "", atomic<true>, LOAD_STORE, ATOMIC + "|" + GLOBAL, LEAVES_SM},
    {"REDG", "", atomic<true>, LOAD_STORE, ATOMIC + "|" + GLOBAL, LEAVES_SM},
    {"LDGSTS", "", copy_async, LOAD_STORE, "64|128|BYPASS|" + GLOBAL, LEAVES_SM | COPIES_ASYNC},
    {"LDGDEPBAR", "", commit_copies, NO_PIPE, ""},
    {"DEPBAR", "", await_copies, NO_PIPE, "LE"},
    {"MEMBAR", "", memory_barrier, ALU, "ALL|SC|CTA|GPU|SYS"},
    {"CCTL", "", control_cache, ALU, "IVALL|E|PF2", LEAVES_SM},

    {"SYNCS", "", use_mbarrier, LOAD_STORE, "EXCH|64|ARRIVE|TRANS64|RED|A0T1|A0TR|A1T0|ART0|PHASECHK|TRYWAIT|CCTL|IV"},
    {"ARRIVES", "", arrive_after_copies, ALU, "LDGSTSBAR|64|ARVCNT|TRANSCNT"},
    {"UBLKCP", "", copy_bytes, ALU, "S|G", LEAVES_SM},
    {"UTMALDG", "", copy_box, ALU, "[1-5]D", LEAVES_SM | COPIES_ASYNC},

    {"HMMA", "", multiply_in_warp, TENSOR, "16816|F32|BF16"},
    {"HGMMA", "", multiply_in_warpgroup, NO_PIPE, "64x\\d+x16|F32|BF16"},
    {"QGMMA", "", multiply_in_warpgroup, NO_PIPE, "64x\\d+x32|F32|E4M3"},
    {"WARPGROUP", "", order_warpgroup, NO_PIPE, "ARRIVE|DEPBAR|LE"},

    {"BRA", "", branch, NO_PIPE, "DIV|CONV|U|ANY"},
    {"CALL", "", branch, NO_PIPE, "REL|NOINC"},
    {"BRX", "", branch_to_register, ALU, ""},
    {"RET", "", branch_to_register, ALU, "REL|NODEC"},
    {"BSSY", "", open_divergence, NO_PIPE, ""},
    {"BREAK", "", leave_divergence, ALU, ""},
    {"BSYNC", "", close_divergence, NO_PIPE, ""},
    {"WARPSYNC", "", sync_warp, NO_PIPE, "ALL|COLLECTIVE"},
    {"BAR", "", named_barrier, NO_PIPE, "SYNC|ARV|RED|OR|AND|DEFER_BLOCKING"},
    {"B2R", "", read_barrier_result, ALU, "RESULT"},
    {"EXIT", "", exit_lanes, NO_PIPE, ""},
    {"USETMAXREG", "", set_register_count, ALU, "DEALLOC|TRY_ALLOC|CTAPOOL"},

    // Hints, the two ends of dependent launch, and fences for orders that always hold here.
    {"NOP", "", do_nothing, NO_PIPE, ""},
    {"YIELD", "", do_nothing, NO_PIPE, ""},
    {"NANOSLEEP", "", do_nothing, NO_PIPE, "SYNCS"},
    {"UTMACCTL", "", do_nothing, NO_PIPE, "PF"},
    {"ACQBULK", "", do_nothing, NO_PIPE, ""},
    {"PREEXIT", "", do_nothing, NO_PIPE, ""},
    {"ERRBAR", "", do_nothing, NO_PIPE, ""},
    {"CGAERRBAR", "", do_nothing, NO_PIPE, ""},
    {"ENDCOLLECTIVE", "", do_nothing, NO_PIPE, ""},
    {"FENCE", "", do_nothing, NO_PIPE, "VIEW|ASYNC|S|G"},
};

inline void refuse(Issue& x) { x.fail("the simulator lacks this instruction"); }

inline void apply_modifier(Instruction& instruction, const std::string& word) {
  // A name's position is its set of relations.
  static const std::string COMPARISONS[] = {"", "LT", "EQ", "LE", "GT", "NE", "GE", "NUM", "NAN", "LTU", "EQU", "LEU", "GTU", "NEU", "GEU"};
  static const std::regex WIDTH_IN_BITS("[US]?(8|64|128)|[US](16|32)"), SIZE("(?:64x)?(\\d+)(?:D|x\\d+)?");
  const auto known = std::find(std::begin(MODIFIER_NAMES), std::end(MODIFIER_NAMES), word);
  if (known != std::end(MODIFIER_NAMES)) instruction.modifiers |= static_cast<unsigned __int128>(1) << (known - MODIFIER_NAMES);
  const auto comparison = std::find(std::begin(COMPARISONS), std::end(COMPARISONS), word);
  if (comparison != std::end(COMPARISONS)) instruction.relations = comparison - COMPARISONS;
  std::smatch found;
  if (std::regex_match(word, found, WIDTH_IN_BITS)) instruction.bytes = std::stoi(found[found[1].matched ? 1 : 2]) / 8;
  else if (word != "16" && std::regex_match(word, found, SIZE)) instruction.size = std::stoi(found[1]);
}

inline int issue_interval(const Hardware& hardware, const Instruction& instruction) {
  const auto execute = instruction.execute;
  if (execute == add_floats || execute == multiply_floats || execute == multiply_add_floats) return hardware.float_interval;
  if (instruction.pipe == FMA && (instruction.has(_WIDE_) || instruction.has(_HI_))) return hardware.wide_multiply_interval;
  if (instruction.pipe == SPECIAL_FUNCTIONS) return hardware.special_function_interval;
  if (instruction.pipe == LOAD_STORE) return hardware.load_store_interval;
  return instruction.pipe == TENSOR ? hardware.mma_interval : hardware.integer_interval;
}

// Forms that consist of known modifiers, and that the functions would take for others.
const std::regex LACKING_FORMS(
    "HG?MMA\\.\\w+(?!\\.F32)(\\..*)?|FLO(?!\\.U32).*|UBLKCP\\.G.*|F2F\\.(?!B?F16\\.F32$|F32\\.F64$).*|"
    "F2FP\\.F16\\..*\\.RZ|F2FP\\.SATFINITE\\.(B?F16.*|E\\dM\\d\\.F16.*)");

// All but the operands and the control codes.
inline Instruction decode(const Hardware& hardware, const std::string& text) {
  const Instruction unknown = {refuse, 0, NO_PIPE};
  std::stringstream words(text);
  std::string name;
  std::getline(words, name, '.');
  const auto opcode = std::find_if(std::begin(OPCODES), std::end(OPCODES), [&](auto& each) { return name == each.name || name == each.uniform_name; });
  if (opcode == std::end(OPCODES) || std::regex_match(text, LACKING_FORMS)) return unknown;
  const bool is_uniform = name == opcode->uniform_name;
  Instruction instruction = {opcode->execute, 0, is_uniform ? UNIFORM_PIPE : opcode->pipe, 0, is_uniform};
  instruction.leaves_sm = opcode->traits & LEAVES_SM, instruction.copies_async = opcode->traits & COPIES_ASYNC;
  const std::regex allowed(opcode->modifiers);
  for (std::string word; std::getline(words, word, '.');) {
    if (!std::regex_match(word, allowed)) return unknown;
    apply_modifier(instruction, word);
  }
  instruction.interval = issue_interval(hardware, instruction);
  return instruction;
}
