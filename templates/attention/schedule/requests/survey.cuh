{# The survey looks at every request once, before the work is divided. All blocks come to the same result. #}
{% include "attention/schedule/requests/prefetch.cuh" %}

// A request has one row tile, so it is one item for each KV head.
INLINE Item item_of(const Params& p, const Request& request) {
  Item item = {request};
  if (is_served(p, item){{ " & has_valid_offsets(p, item)" if shape.tokens.ragged }}) find_tiles(p, item, 0, item.queries - 1);
  return item;
}

// The survey leaves the first items in the last stage, so that the first list need not work them out again.
struct alignas(16) KeptItem : Item {
  int padding[(16 - sizeof(Item) % 16) / 4];  // Vector loads read the padding, so it has a name and gets written.
};
constexpr int KEPT_ITEMS = sizeof(Shared::stages[0]) / sizeof(KeptItem);
INLINE KeptItem* kept_items() { return reinterpret_cast<KeptItem*>(shared().stages[STAGES - 1]); }

INLINE Item read_item(const Params& p, const Cursor& cursor, int request) {
  if (request < cursor.kept_items) return kept_items()[request];
  return item_of(p, read_request(p, request));
}

INLINE Survey tally_warp(const Survey& own) {
  return {__reduce_add_sync(ALL_LANES, own.tiles), __reduce_add_sync(ALL_LANES, own.items),
          __reduce_max_sync(ALL_LANES, own.longest), __reduce_max_sync(ALL_LANES, own.end),
          __reduce_min_sync(ALL_LANES, own.requests)};
}

struct Idle {
  INLINE void operator()() const {}
};

// The whole block calls this. Each warp sees all of a small batch, and so needs no barrier. `first_thing` runs as soon as the
// first lengths have arrived.
template <class Action = Idle> INLINE Survey survey_requests(const Params& p, Action first_thing = {}) {
  Survey survey = {0, 0, 0, 0, p.requests};
  count_rising_offsets(p);
  if (!p.requests) return survey;
  const bool is_small = p.requests <= SEGMENTS;
  const int own = is_small ? lane() : thread();
  const auto read = [&](int request) { return read_request(p, min(request, p.requests - 1)); };
  Request next, after_next = {};
  if (p.requests > THREADS) next = read(own), after_next = read(own + THREADS);  // Both take one round trip.
  else next = read(own);
  first_thing();
#pragma unroll 1
  for (int request = own; request < p.requests; request += THREADS) {
    const Item item = item_of(p, next);
    next = after_next;
    if (request + 2 * THREADS < p.requests) after_next = read(request + 2 * THREADS);
    if (request < KEPT_ITEMS && own == thread()) kept_items()[request] = {item};
    survey.tiles += item.tiles, survey.longest = max(survey.longest, item.tiles);
    if (item.tiles) ++survey.items, survey.end = request + 1;
{% if shape.tokens.ragged %}
    if (!has_valid_offsets(p, item)) survey.requests = min(survey.requests, request);
{% endif %}
  }
{% if tiling.uses_tma %}
  fence_async_proxy();  // TMA fills the stages next.
{% endif %}
  survey = tally_warp(survey);
  if (is_small) {
    sync_warp();
  } else {
    if (lane() == 0) shared().surveys[warp()] = survey;
    __syncthreads();
    survey = shared().surveys[lane() % (THREADS / 32)];
    if (lane() >= THREADS / 32) survey.tiles = survey.items = 0;
    survey = tally_warp(survey);
  }
  return survey;
}
