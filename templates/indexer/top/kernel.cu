{# top_slots. A block takes whole rows, or a piece of a long one. The last piece to end chooses among all pieces' best. #}
{% include "indexer/prelude.cuh" %}

{% include "ptx/memory.cuh" %}

{% include "ptx/math.cuh" %}

{{ params }}

constexpr int ITEM_QUERIES = 1, KEY_COST = 0, ITEM_KEYS = 4096;  // a row's fixed cost is about that of so many scores
constexpr int HELD = {{ held }}, MOST_SLOTS = {{ most_slots }};
constexpr int NO_SLOT = -1, BAD_SLOT = -2147483647 - 1;

{% include "indexer/requests.cuh" %}

{% include "indexer/shares.cuh" %}

{% include "indexer/top/task.cuh" %}

{% include "indexer/top/shared.cuh" %}

{% include "indexer/top/select.cuh" %}

{% include "indexer/top/stream.cuh" %}

INLINE void fill_row(const Params& p, const Request& r, int query, bool is_bad) {
  int* row = p.out + row_offset(p.out_strides, r, query);
#pragma unroll 1
  for (int i = thread(); i < p.k; i += THREADS) row[i] = is_bad ? BAD_SLOT : NO_SLOT;
}

{% include "indexer/idle_rows.cuh" %}

// Called by the whole block. Writes the slots of the held scores to the result, or else with them to scratch.
INLINE void write_choice(const Params& p, const Task& task, int held, bool is_bad, bool merging) {
#pragma unroll 1
  for (int i = thread(); i < held; i += THREADS) is_bad |= isnan(shared().held[i].score);
  is_bad = __syncthreads_or(is_bad);

  const bool is_final = merging || task.piece.count == 1;
  int* const candidate_slots = reinterpret_cast<int*>(p.candidates) + gridDim.x * p.k;
  int* const out = is_final ? task.out : candidate_slots + blockIdx.x * p.k;
  // The merge finds a slot as if in a table with pages of 1.
  const int* const table = merging ? candidate_slots + task.piece.first_block() * p.k : task.pages;
  const u32 page_size = merging ? 1 : p.page_size, begin = merging ? 0 : task.begin;
  constexpr int IN_FLIGHT = 4;
#pragma unroll 1
  for (int first = thread(); first < p.k; first += IN_FLIGHT * THREADS) {
    int slots[IN_FLIGHT];
#pragma unroll
    for (int n = 0, i = first; n < IN_FLIGHT; ++n, i += THREADS) {
      const u32 position = begin + (i < held ? shared().held[i].place : 0);
      slots[n] = table[position / page_size] * page_size + position % page_size;
    }
#pragma unroll
    for (int n = 0, i = first; n < IN_FLIGHT && i < p.k; ++n, i += THREADS) {
      out[i] = is_bad ? BAD_SLOT : i < held ? slots[n] : NO_SLOT;
      if (!is_final) p.candidates[blockIdx.x * p.k + i] = is_bad ? NOT_A_NUMBER : i < held ? shared().held[i].score : -INF;
    }
  }
}

// Called by the whole block, which has asked for the task's first batch.
INLINE void choose(const Params& p, const Task& task, Batch batch, Sums& sums) {
  const bool has_bad = has_bad_page(p, task.pages, task.first_entry, task.end_entry);
  const float* scores = task.scores;
  int count = task.count;
#pragma unroll 1
  for (bool merging = false;; merging = true) {
    write_choice(p, task, hold_best(batch, scores, count, p.k, sums), has_bad, merging);
    const Piece piece = task.piece;
    __syncthreads();
    if (merging || piece.count == 1) return;
    const u32 last = piece.count - 1;
    if (!__syncthreads_or(thread() == 0 && count_arrival(p.counters + piece.first_block(), last) == last)) return;
    scores = p.candidates + piece.first_block() * p.k, count = piece.count * p.k;
    batch = Batch(scores, 0, count);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, {{ blocks_per_sm }}) {{ entry }}(const __grid_constant__ Params p) {
  shared().bins[thread()] = {};
  if (thread() == 0) shared().bins[THREADS] = {}, shared().tasks[0].scores = nullptr, shared().tasks[0].count = 0;
  await_previous_kernel();
  const Survey survey = survey_requests(p, shared().findings);
  admit_next_kernel();
  fill_idle_rows(p, survey);
  Sums sums;
  // The next task is found while this one's first scores are on their way. The first task is an empty one.
#pragma unroll 1
  for (int turn = 0; shared().tasks[turn].count != NO_TASK; turn ^= 1) {
    const Task& task = shared().tasks[turn];
    const Batch batch(task.scores, 0, task.count);
    if (thread() == 0) find_task(p, shared().findings.share, shared().tasks[turn ^ 1]);
    if (task.count) choose(p, task, batch, sums);
    else __syncthreads();
  }
}
