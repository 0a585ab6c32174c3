{# One look at every request before the work is divided. All blocks come to the same result. #}
struct Survey {
  int requests;  // those before the first bad offset
  bool has_work;
{% if tiling.tiled %}
  int siblings;
{% endif %}
};
{% if tiling.tiled %}

{% include "attention/schedule/forecast.cuh" %}
{% endif %}

// Called by the whole block.
INLINE Survey survey_requests(const Params& p) {
  Survey survey = {p.requests, true{{ ", 1" if tiling.tiled }}};
  forget_checked_request();
{% if shape.tokens.ragged or tiling.tiled %}
  if ({{ ((["!p.q_offsets"] if shape.tokens.ragged else []) + (["p.row_tiles == 1 && !p.must_deal"] if tiling.tiled else [])) | join(" && ") }}) return survey;
  struct Findings {
    int requests;
  {% if tiling.tiled %}
    Forecast forecasts[32];
  {% endif %}
  };
  static_assert(sizeof(Findings) * THREADS / 32 <= sizeof(Shared::stages), "the findings borrow the stages");
  Findings* findings = reinterpret_cast<Findings*>(shared().stages);
  bool has_work = false;
  {% if tiling.tiled %}
  Forecast forecast = {};
  {% endif %}
#pragma unroll {{ 1 if tiling.tiled else 4 }}
  for (int first = 0; first < p.requests; first += THREADS) {
    const int index = first + lane() * (THREADS / 32) + warp(), last = min(index, p.requests - 1);
    const Request r = read_request(p, last);
    bool served = index == last && is_served(p, r);
  {% if shape.tokens.ragged %}
    if (p.q_offsets && !has_sound_offsets(p, last)) survey.requests = min(survey.requests, last), served = false;
  {% endif %}
    has_work |= served;
  {% if tiling.tiled %}
    forecast.add_warp(p, r, served);
  {% endif %}
  }
  survey.requests = __reduce_min_sync(ALL_LANES, survey.requests);
  if (lane() == 0) findings[warp()].requests = survey.requests;
  {% if tiling.tiled %}
  findings[warp()].forecasts[lane()] = forecast;
  forecast = {};
  {% endif %}
  survey.has_work = __syncthreads_or(has_work);
  survey.requests = __reduce_min_sync(ALL_LANES, findings[lane() % (THREADS / 32)].requests);
  {% if tiling.tiled %}
  if (survey.has_work) {
#pragma unroll 4
    for (int w = 0; w < THREADS / 32; ++w) forecast.add(findings[w].forecasts[lane()]);
    survey.siblings = forecast.best_siblings(p);
  }
  {% endif %}
  {% if tiling.uses_tma %}
  fence_async_proxy();
  {% endif %}
{% endif %}
  return survey;
}
