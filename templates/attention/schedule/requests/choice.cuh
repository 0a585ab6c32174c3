{# Estimates the time of each way to divide the requests, and takes the shortest. docs/kernel.md compares them. #}
enum class WorkDivision { ROUND_ROBIN, SPLIT_KV, STREAM_K };

// The unit is the time that a block needs for a tile when it waits for no load. xqajit/ops/attention/times.py explains each.
constexpr float DRAM_TIME = {{ times.dram }}f, MERGE_TIME = {{ times.merge }}f, SPLIT_TIME = {{ times.split }}f, ITEM_TIME = {{ times.item }}f;

// Returns the length in tiles at which each split gets an SM. There must be fewer items than `sm_shares`.
INLINE u32 longest_split(const Params& p, const Survey& survey) {
  constexpr u32 MERGED_IN_ONE_LEVEL = 34;
  // The first bound holds however the last split of each item falls. The second is the tighter one for equal items.
  const u32 by_total = parts_of(survey.tiles - survey.items, max(int(p.sm_shares - survey.items), 1));
  const u32 by_longest = parts_of(survey.longest, parts_of(p.sm_shares + 1, survey.items) - 1);
  // Shorter splits would cost the merge more time than they save.
  const u32 worthwhile = __float2uint_rn(sqrt_fast(min(survey.longest, MERGED_IN_ONE_LEVEL) * SPLIT_TIME));
  return max(max(1, worthwhile), min(by_total, by_longest));
}

INLINE WorkDivision fastest_division(const Params& p, const Survey& survey) {
  if (survey.tiles >= EXACT_PARTS | survey.end >= EXACT_PARTS) return WorkDivision::STREAM_K;
  // Splitting cannot repay its merge here, and such short launches would notice the time of the estimates.
  if (survey.longest <= (survey.end <= gridDim.y ? u32(1 + MERGE_TIME) : 1)) return WorkDivision::ROUND_ROBIN;
  const float cost = survey.tiles + ITEM_COST * survey.items;
  const float dram_time = survey.tiles * reciprocal_fast(p.sm_shares) * DRAM_TIME + ITEM_COST;
  const float split_kv_time = survey.items < p.sm_shares ? fmaxf(longest_split(p, survey) + ITEM_COST, dram_time) + MERGE_TIME : INF;
  // In stream-K most blocks have splits of two items, and stall between them.
  const float share = fmaxf(cost * reciprocal_fast(gridDim.y), SMALLEST_SHARE);
  const float stream_k_time = fmaxf(share, dram_time) + ITEM_TIME + MERGE_TIME;
  // Once the mean block is through its whole requests, too few are left to keep DRAM busy.
  const float mean = cost * reciprocal_fast(survey.end), turns = survey.end <= gridDim.y ? 1 : survey.end * reciprocal_fast(p.round_robin_shares);
  const float round_robin_time = fmaxf(turns * mean, dram_time) + turns * (survey.longest + ITEM_COST - mean);
  if (round_robin_time <= fminf(stream_k_time, split_kv_time)) return WorkDivision::ROUND_ROBIN;
  return split_kv_time <= stream_k_time ? WorkDivision::SPLIT_KV : WorkDivision::STREAM_K;
}
