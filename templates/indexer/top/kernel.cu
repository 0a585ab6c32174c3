{# This is the kernel of top_slots. A block takes whole rows, or one split of a long row. The last split to end chooses
   among all splits' best. #}
{% include "indexer/prelude.cuh" %}

{% include "ptx/memory.cuh" %}

{% include "ptx/math.cuh" %}

{{ params }}

constexpr int ITEM_QUERIES = 1, KEY_COST = 0, ITEM_KEYS = 4096;  // A row's fixed cost is about that of ITEM_KEYS scores.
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

// The whole block calls this. It writes the slots of the held scores to the result, or writes them with their scores to
// scratch.
INLINE void write_choice(const Params& p, const Task& task, int held, bool is_bad, bool merging) {
#pragma unroll 1
  for (int i = thread(); i < held; i += THREADS) is_bad |= isnan(shared().held[i].score);
  is_bad = __syncthreads_or(is_bad);

  const bool is_final = merging || task.split.count == 1;
  int* const candidate_slots = reinterpret_cast<int*>(p.candidates) + gridDim.x * p.k;
  int* const out = is_final ? task.out : candidate_slots + blockIdx.x * p.k;
  // The merge finds a slot as if in a table with pages of 1.
  const int* const table = merging ? candidate_slots + task.split.first_block() * p.k : task.pages;
  const u32 page_size = merging ? 1 : p.page_size, begin = merging ? 0 : task.begin;
  constexpr int IN_FLIGHT = 4;
#pragma unroll 1
  for (int first = thread(); first < p.k; first += IN_FLIGHT * THREADS) {
    int slots[IN_FLIGHT];
#pragma unroll
    for (int n = 0, i = first; n < IN_FLIGHT; ++n, i += THREADS) {
      const u32 position = begin + (i < held ? shared().held[i].position : 0);
      slots[n] = table[position / page_size] * page_size + position % page_size;
    }
#pragma unroll
    for (int n = 0, i = first; n < IN_FLIGHT && i < p.k; ++n, i += THREADS) {
      out[i] = is_bad ? BAD_SLOT : i < held ? slots[n] : NO_SLOT;
      if (!is_final) p.candidates[blockIdx.x * p.k + i] = is_bad ? NOT_A_NUMBER : i < held ? shared().held[i].score : -INF;
    }
  }
}

// The whole block calls this, after it has asked for the task's first run of scores.
INLINE void choose(const Params& p, const Task& task, ScoreRun run, Sums& sums) {
  const bool has_bad = has_bad_page(p, task.pages, task.first_entry, task.end_entry);
  const float* scores = task.scores;
  int count = task.count;
#pragma unroll 1
  for (bool merging = false;; merging = true) {
    write_choice(p, task, hold_best(run, scores, count, p.k, sums), has_bad, merging);
    const Split split = task.split;
    __syncthreads();
    if (merging || split.count == 1) return;
    const u32 last = split.count - 1;
    if (!__syncthreads_or(thread() == 0 && count_arrival(p.counters + split.first_block(), last) == last)) return;
    scores = p.candidates + split.first_block() * p.k, count = split.count * p.k;
    run = ScoreRun(scores, 0, count);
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
    const ScoreRun run(task.scores, 0, task.count);
    if (thread() == 0) find_task(p, shared().findings.share, shared().tasks[turn ^ 1]);
    if (task.count) choose(p, task, run, sums);
    else __syncthreads();
  }
}
