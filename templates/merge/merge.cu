{% include "common/base.cuh" %}

{% include "ptx/grid_dependency.cuh" %}

{% include "common/numbers.cuh" %}

{% include "common/runs.cuh" %}

using T = {{ dtype | cuda }};
{{ params }}

constexpr int THREADS = {{ threads }}, PARTS = {{ parts }}, AXES = {{ axes }};
constexpr int RUNS = {{ runs }}, BATCH = 4;  // A thread has RUNS runs of BATCH parts in flight.

// This holds a row's indices along the leading axes, the fastest first.
struct Row {
  u32 at[AXES];

  INLINE Row(const Params& p, u32 row) {
    #pragma unroll
    for (int axis = 0; axis < AXES; ++axis) {
      const u32 rest = axis + 1 < p.axes ? row / p.sizes[axis] : 0;
      at[axis] = row - rest * p.sizes[axis], row = rest;
    }
  }

  // A layout is an array's strides, then the offset of the launch's first row.
  INLINE i64 in(const i64* layout) const {
    i64 offset = layout[AXES];
    #pragma unroll
    for (int axis = 0; axis < AXES; ++axis) offset += at[axis] * layout[axis];
    return offset;
  }
};

// Returns exp(x - maximum), where both may be -inf. A NaN in x stays one, and the maximum is never NaN.
INLINE float weight(float x, float maximum) { return x == -INF ? 0.f : __expf(x - maximum); }

template <int N> INLINE bool are_zeros(const Run<T, N> (&runs)[RUNS], const int (&starts)[RUNS], int size) {
  bool zeros = true;
  #pragma unroll
  for (int run = 0; run < RUNS; ++run) {
    float x[N];
    runs[run].unpack(x);
    #pragma unroll
    for (int j = 0; j < N; ++j) zeros &= starts[run] >= size || x[j] == 0;
  }
  return zeros;
}

template <int N> INLINE void merge(const Params& p, const Row& row, int column) {
  int starts[RUNS];
  #pragma unroll
  for (int run = 0; run < RUNS; ++run) starts[run] = (column + run * p.columns) * N;

  float maximum = -INF, total = 0, sums[RUNS][N] = {};
  if (p.earlier_lse) {
    maximum = p.earlier_lse[row.in(p.lse_layout)], total = maximum != maximum ? maximum : 1;
    #pragma unroll
    for (int run = 0; run < RUNS; ++run)
      if (starts[run] < p.size) load_floats(sums[run], p.partial + row.in(p.lse_layout) * p.size + starts[run], true);
  }

  #pragma unroll
  for (int first = 0; first < PARTS; first += BATCH) {
    if (first >= p.parts) break;
    Run<T, N> runs[BATCH][RUNS];
    float lse[BATCH];
    #pragma unroll
    for (int i = 0, part = first; i < BATCH; ++i, ++part) {
      lse[i] = -INF;
      if (part >= p.parts) continue;
      lse[i] = p.lses[part][row.in(p.lse_layouts + part * (AXES + 1))];
      const T* out = p.outs[part] + row.in(p.out_layouts + part * (AXES + 1));
      #pragma unroll
      for (int run = 0; run < RUNS; ++run)
        if (starts[run] < p.size) runs[i][run].load(out + starts[run]);
    }

    const float old_maximum = maximum;
    #pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      // FlashAttention reports an empty row as +inf with zeros. With other values, it has overflowed.
      if (lse[i] == INF) lse[i] = are_zeros(runs[i], starts, p.size) ? -INF : NOT_A_NUMBER;
      maximum = fmaxf(maximum, lse[i]);
    }
    const float shrink = weight(old_maximum, maximum);
    total *= shrink;
    #pragma unroll
    for (int j = 0; j < RUNS * N; ++j) sums[j / N][j % N] *= shrink;

    #pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      if (lse[i] == -INF) continue;  // The output of an empty part may hold anything.
      const float share = weight(lse[i], maximum);
      total += share;
      #pragma unroll
      for (int run = 0; run < RUNS; ++run) {
        float x[N];
        runs[i][run].unpack(x);
        #pragma unroll
        for (int j = 0; j < N; ++j) sums[run][j] = fmaf(share, x[j], sums[run][j]);
      }
    }
  }

  const float inverse = total == 0 ? 0.f : __fdividef(1.f, total);
  #pragma unroll
  for (int run = 0; run < RUNS; ++run) {
    if (starts[run] >= p.size) break;
    #pragma unroll
    for (int i = 0; i < N; ++i) sums[run][i] *= inverse;
    if (p.out) store_floats(sums[run], p.out + row.in(p.out_layout) + starts[run], true);
    else store_floats(sums[run], p.partial + row.in(p.lse_layout) * p.size + starts[run], true);
  }
  if (column == 0) p.lse[row.in(p.lse_layout)] = maximum + __logf(total);
}

// More parts than one launch takes go through `partial` and `earlier_lse`, so the result is rounded only once.
extern "C" __global__ void __launch_bounds__({{ threads }}, 4) {{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  admit_next_kernel();
  const u32 lanes = min(p.columns, THREADS), rows_per_block = THREADS / lanes;
  const u32 in_block = threadIdx.x / lanes, index = blockIdx.x * rows_per_block + in_block;
  const int column = blockIdx.y * THREADS + threadIdx.x - in_block * lanes;
  if (in_block >= rows_per_block || index >= p.rows || column >= p.columns) return;
  if (p.wide) merge<16 / sizeof(T)>(p, Row(p, index), column);
  else merge<1>(p, Row(p, index), column);
}
