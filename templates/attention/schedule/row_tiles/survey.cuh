{# The survey looks at every request once, before the work is divided. All blocks come to the same result. #}
struct Division {
  int siblings;
  int even_splits;  // Under split-KV each item has up to this many, and otherwise it is 0.
};

struct Survey {
  int requests;  // This many come before the first bad offset.
  bool has_work;
  Division division;
};

{% include "attention/schedule/row_tiles/forecast.cuh" %}

INLINE void prefetch_bookkeeping(const Params&) {}  // These launches are too long to notice a round trip.

// The whole block calls this.
INLINE Survey survey_requests(const Params& p) {
  Survey survey = {p.requests, true, {1}};
  forget_checked_request();
  count_rising_offsets(p);
  if ({{ "!p.offsets && " if shape.tokens.ragged }}p.row_tiles == 1 && !p.force_round_robin) return survey;
  struct Findings {
    int requests;
    Division division;
    Forecast forecasts[32];
  };
  static_assert(sizeof(Findings) * THREADS / 32 <= sizeof(Shared::stages), "the findings borrow the stages");
  Findings* findings = reinterpret_cast<Findings*>(shared().stages);
  bool has_work = false;
  Forecast forecast = {};
#pragma unroll 1
  for (int first = 0; first < p.requests; first += THREADS) {
    const int index = first + lane() * (THREADS / 32) + warp(), last = min(index, p.requests - 1);
    const Request r = read_request(p, last);
    bool served = index == last && is_served(p, r);
{% if shape.tokens.ragged %}
    if (!has_valid_offsets(p, r)) survey.requests = min(survey.requests, last), served = false;
{% endif %}
    has_work |= served;
    forecast.add_warp(p, r, served);
  }
  survey.requests = __reduce_min_sync(ALL_LANES, survey.requests);
  if (lane() == 0) findings[warp()].requests = survey.requests;
  findings[warp()].forecasts[lane()] = forecast;
  forecast = {};
  survey.has_work = __syncthreads_or(has_work);
  survey.requests = __reduce_min_sync(ALL_LANES, findings[lane() % (THREADS / 32)].requests);
  if (survey.has_work) {
    if (warp() == 0) {  // All warps together would take far longer to read the findings.
#pragma unroll 6
      for (int w = 0; w < THREADS / 32; ++w) forecast.add(findings[w].forecasts[lane()]);
      if (const Division division = forecast.best_division(p); lane() == 0) findings->division = division;
    }
    __syncthreads();
    survey.division = findings->division;
  }
{% if tiling.uses_tma %}
  fence_async_proxy();
{% endif %}
  return survey;
}
