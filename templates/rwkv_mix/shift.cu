{% include "rwkv_mix/prelude.cuh" %}

INLINE u32 thread() { return threadIdx.x; }
{% include "common/lanes.cuh" %}

{% include "recurrent/sequences.cuh" %}

constexpr int MIXES = {{ mixes }};

struct Place {
  u64 slot;
  float filler;  // the result where the slot is outside the pool
  i64 batch, token, begin, end;
};

// Whole warps call this.
INLINE Place find(const Params& p, u32 row) {
  const int valid = valid_sequences(p);
  Place place = {p.pool};
  bool is_idle = false;
  if (p.offsets) fill_idle_rows(p, valid, [&](Token first, u32 count, float value) {
    if (row - first.row < count) is_idle = true, place.filler = value;
  });
  if (is_idle) return place;
  const Sequence sequence = with_checked_slots(p, Sequence(p, p.offsets ? request_of_row(p, valid, row) : row / (u32)p.tokens));
  const Token first = sequence.first;
  const u64 slot = sequence.is_live ? sequence.first_slot : p.pool;
  return {slot, sequence.filler(), first.batch, row - first.batch * p.tokens, first.row, first.row + sequence.count};
}

template <bool WIDE> INLINE void mix(const Params& p, const Place& place, u32 row, int column) {
  const int count = p.size - column;
  T* out = p.out + (i64)row * p.size + column;
  if (place.slot >= p.pool) {
    Values y;
    EACH(i) y[i] = place.filler;
    #pragma unroll 1
    for (int m = 0; m < p.mixes; ++m) store_floats(y, out + m * p.out_stride, WIDE, count);
    return;
  }

  const T* x = p.x + place.batch * p.x_strides[0] + column;
  T* state = p.state + place.slot * p.state_stride + column;
  const bool is_first = place.token == place.begin;
  Run<T, WIDTH> current, previous, last, fixed[MIXES], learned[MIXES];
  current.load(x + place.token * p.x_strides[1], WIDE, count);
  previous.load(is_first ? state : x + (place.token - 1) * p.x_strides[1], WIDE, count);
  // The thread that reads the state also replaces it, so no other can overtake it.
  if (is_first && p.update) last.load(x + (place.end - 1) * p.x_strides[1], WIDE, count);
  #pragma unroll
  for (int m = 0; m < MIXES; ++m) {
    if (m < p.mixes) fixed[m].load(p.lerps[m] + column, WIDE, count);
    if (m < p.mixes && p.extra)
      learned[m].load(p.extra + m * p.extra_strides[0] + row * p.extra_strides[1] + column, WIDE, count);
  }

  Values now, before;
  current.unpack(now), previous.unpack(before);
  #pragma unroll
  for (int m = 0; m < MIXES; ++m) {
    if (m >= p.mixes) break;
    Values lerp, extra, y;
    fixed[m].unpack(lerp), learned[m].unpack(extra);
    EACH(i) y[i] = fmaf(before[i] - now[i], lerp[i] + extra[i], now[i]);
    store_floats(y, out + m * p.out_stride, WIDE, count);
  }
  if (is_first && p.update) last.store(state, WIDE, count);
}

extern "C" __global__ void __launch_bounds__({{ threads }}, 4) {{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  admit_next_kernel();
  if (p.surveys) return survey(p);
  const Place place = find(p, blockIdx.x);
  const int column = (blockIdx.y * THREADS + threadIdx.x) * WIDTH;
  if (column >= p.size) return;
  if (p.wide) mix<true>(p, place, blockIdx.x, column);
  else mix<false>(p, place, blockIdx.x, column);
}
