// The kernel that FlashInfer launches for a causal, ragged prefill with heads of 128 in bfloat16 on Hopper.

// This header brings all of CUTLASS's GEMMs and cuRAND. The kernel uses neither, so we take its include guard.
#define FLASHINFER_CUTLASS_UTILS_CUH_
#include <flashinfer/attention/hopper/default_params.cuh>
#include <flashinfer/attention/hopper/variants.cuh>
#include <flashinfer/attention/hopper/prefill_sm90.cuh>

using namespace flashinfer;

// The names and types that FlashInfer's generator gives a call without a variant of its own.
struct Options {
  uint32_t* maybe_prefix_len_ptr;
  uint16_t *maybe_token_pos_in_items_ptr, *maybe_max_item_len_ptr;
  float* maybe_scale_v;
  double logits_soft_cap, sm_scale, scale_v_scalar;
  int64_t token_pos_in_items_len;
};

constexpr int HEAD_SIZE = 128, TILE = 128, STAGES = 2;
constexpr bool USES_TMA = true, HAS_WINDOW = false, CAUSAL = true;
using Number = cutlass::bfloat16_t;
using Traits = AttentionKernelTraits<USES_TMA, HEAD_SIZE, HEAD_SIZE, TILE, TILE, STAGES, Number, Number, Number, int, StandardAttention>;
using Mainloop = CollectiveMainloop<Options, Traits, CAUSAL>;
using Epilogue = CollectiveEpilogue<Traits>;
using Scheduler = BatchPrefillPersistentTileScheduler<int>;

auto* const volatile instance = PrefillWithKVCacheKernel<Mainloop, Epilogue, Traits, HAS_WINDOW, CAUSAL, Scheduler>;
__device__ unsigned shared_bytes = sizeof(Traits::SharedStorage);

// flash_attention.py packs the parameters.
static_assert(offsetof(Mainloop::Params, tma_load_Q) == 128 && offsetof(Mainloop::Params, window_left) == 896);
static_assert(sizeof(Epilogue::Params) == 64 && sizeof(Scheduler::Params) == 80);
