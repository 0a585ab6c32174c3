{% set wkv6 = kind == "wkv6" %}
{% include "common/base.cuh" %}

{% include "ptx/grid_dependency.cuh" %}

{% include "common/numbers.cuh" %}

{% include "common/runs.cuh" %}

using T = {{ dtype | cuda }};
{{ params }}

{% include "rwkv/sequences.cuh" %}

// A block takes one head of one sequence, a chunk of tokens at a time, and its threads play two parts.
// In the recurrence each owns KEYS rows and four columns of the state, which never leave its registers.
// Around it each carries four elements of one token: inputs to shared memory, and the output from there.
constexpr int N = {{ head_size }}, THREADS = {{ threads }}, QUADS = N / 4, CHUNK = THREADS / QUADS;
constexpr int KEY_LANES = 8, KEYS = N / KEY_LANES, KEY_RUN = KEYS % 4 ? 2 : 4;

struct alignas(4 * KEY_RUN) KeyRun { float at[KEY_RUN]; };
struct alignas(16) Quad { float at[4]; };

struct Shared {
  Quad r[CHUNK][QUADS], k[CHUNK][QUADS], v[CHUNK][QUADS], w[CHUNK][QUADS];
  Quad sums[CHUNK][THREADS];  // each thread's share of y, over its own keys
  {% if wkv6 %}
  float bonus[CHUNK][QUADS];  // each quad's share of the sum of r·u·k
  {% endif %}
};
static_assert(sizeof(Shared) == {{ shared_bytes }}, "the host reserves another size");

// The decay and the bonus may be float32 beside 16-bit inputs, since 16 bits cannot hold a decay just below 1.
struct Precise {
  {% if dtype == "float32" %}
  Run<T, 4> run;
  INLINE void load(const void* base, i64 at, bool, bool wide) { run.load((const T*)base + at, wide); }
  INLINE void unpack(float (&x)[4], bool) const { run.unpack(x); }
  {% else %}
  Run<T, 4> low, high;
  INLINE void load(const void* base, i64 at, bool is_float, bool wide) {
    const T* from = (const T*)base + (at << is_float);
    low.load(from, wide);
    if (is_float) high.load(from + 4, wide);
  }
  INLINE void unpack(float (&x)[4], bool is_float) const {
    if (is_float) Run<float, 4>{ {low.words[0], low.words[1], high.words[0], high.words[1]} }.unpack(x);
    else low.unpack(x);
  }
  {% endif %}
};

struct Rows {
  i64 batch, begin, end;
  INLINE i64 offset(const i64 (&strides)[3], i64 token, int head, int quad) const {
    return batch * strides[0] + token * strides[1] + head * strides[2] + 4 * quad;
  }
};

INLINE void fill(const Params& p, const Rows& rows, int head, float value) {
  const float y[4] = {value, value, value, value};
  #pragma unroll 1
  for (i64 token = rows.begin + threadIdx.x / QUADS; token < rows.end; token += CHUNK)
    store_floats(y, p.y + rows.offset(p.y_strides, token, head, threadIdx.x % QUADS), true);
}

// Neighbouring lanes hold neighbouring columns, and read the same keys from shared memory.
INLINE int key_lane() { return threadIdx.x % 32 / 4; }
INLINE int state_quad() { return threadIdx.x / 32 * 4 + threadIdx.x % 4; }
INLINE int key_of(int i) { return (i / KEY_RUN * KEY_LANES + key_lane()) * KEY_RUN + i % KEY_RUN; }

INLINE void advance(float (&state)[KEYS][4], Shared& shared, int token) {
  const Quad v = shared.v[token][state_quad()];
  Quad sum = {};
  #pragma unroll
  for (int first = 0; first < KEYS; first += KEY_RUN) {
    const int run = key_of(first) / KEY_RUN;
    const KeyRun r = ((const KeyRun*)shared.r[token])[run], k = ((const KeyRun*)shared.k[token])[run];
    const KeyRun w = ((const KeyRun*)shared.w[token])[run];
    #pragma unroll
    for (int i = 0; i < KEY_RUN; ++i)
      #pragma unroll
      for (int j = 0; j < 4; ++j) {
        float& cell = state[first + i][j];
        {% if wkv6 %}
        sum.at[j] = fmaf(r.at[i], cell, sum.at[j]);
        {% endif %}
        cell = fmaf(w.at[i], cell, __fmul_rn(k.at[i], v.at[j]));
        {% if not wkv6 %}
        sum.at[j] = fmaf(r.at[i], cell, sum.at[j]);
        {% endif %}
      }
  }
  shared.sums[token][threadIdx.x] = sum;
}

template <bool WIDE> INLINE void recur(const Params& p, const Rows& rows, int head, float* memory) {
  extern __shared__ Shared dynamic[];
  Shared& shared = dynamic[0];
  const int lane = threadIdx.x / QUADS, quad = threadIdx.x % QUADS;  // the token of a chunk that this thread carries
  const int count = rows.end - rows.begin;

  Run<T, 4> r, k, v;
  Precise w;
  const int kv_head = head / p.group;
  i64 r_at = rows.offset(p.r_strides, rows.begin + lane, head, quad);
  i64 k_at = rows.offset(p.k_strides, rows.begin + lane, kv_head, quad);
  i64 v_at = rows.offset(p.v_strides, rows.begin + lane, kv_head, quad);
  i64 w_at = rows.offset(p.w_strides, rows.begin + lane, head, quad);
  T* y = p.y + rows.offset(p.y_strides, rows.begin + lane, head, quad);
  const auto fetch = [&] {
    r.load(p.r + r_at, WIDE), k.load(p.k + k_at, WIDE), v.load(p.v + v_at, WIDE);
    w.load(p.w, w_at, p.w_is_float, WIDE);
    r_at += CHUNK * p.r_strides[1], k_at += CHUNK * p.k_strides[1];
    v_at += CHUNK * p.v_strides[1], w_at += CHUNK * p.w_strides[1];
  };
  {% if wkv6 %}
  Precise u;
  if (lane < count) u.load(p.u, head * p.u_stride + 4 * quad, p.u_is_float, WIDE);
  {% endif %}
  if (lane < count) fetch();

  float state[KEYS][4];
  memory += head * p.state_strides[1] + 4 * state_quad();
  #pragma unroll
  for (int i = 0; i < KEYS; ++i) load_floats(state[i], memory + key_of(i) * p.state_strides[2], WIDE);

  #pragma unroll 1
  for (int left = count; left > 0; left -= CHUNK, y += CHUNK * p.y_strides[1]) {
    Quad my_r, my_k, my_v, my_w;
    r.unpack(my_r.at), k.unpack(my_k.at), v.unpack(my_v.at), w.unpack(my_w.at, p.w_is_float);
    // A negative decay, such as its logarithm, is bad data. The receptance carries that to this token's own output.
    #pragma unroll
    for (int i = 0; i < 4; ++i)
      if (!(my_w.at[i] >= 0)) my_r.at[i] = my_w.at[i] = NOT_A_NUMBER;
    shared.r[lane][quad] = my_r, shared.k[lane][quad] = my_k, shared.v[lane][quad] = my_v, shared.w[lane][quad] = my_w;
    {% if wkv6 %}
    float my_u[4], bonus = 0;
    u.unpack(my_u, p.u_is_float);
    #pragma unroll
    for (int i = 0; i < 4; ++i) bonus = fmaf(__fmul_rn(my_r.at[i], my_u[i]), my_k.at[i], bonus);
    shared.bonus[lane][quad] = bonus;
    {% endif %}
    if (lane < left - CHUNK) fetch();  // the next chunk arrives during this one's arithmetic
    __syncthreads();

    if (left >= CHUNK) {
      #pragma unroll {{ unroll }}
      for (int token = 0; token < CHUNK; ++token) advance(state, shared, token);
    } else {
      #pragma unroll 1
      for (int token = 0; token < left; ++token) advance(state, shared, token);
    }
    float out[4] = {};
    {% if wkv6 %}
    if (lane < left) {
      bonus = 0;
      #pragma unroll
      for (int i = 0; i < QUADS / 4; ++i) {
        const Quad shares = ((const Quad*)shared.bonus[lane])[i];
        bonus += (shares.at[0] + shares.at[1]) + (shares.at[2] + shares.at[3]);
      }
      #pragma unroll
      for (int j = 0; j < 4; ++j) out[j] = __fmul_rn(bonus, my_v.at[j]);
    }
    {% endif %}
    __syncthreads();

    if (lane < left) {
      #pragma unroll
      for (int i = 0; i < KEY_LANES; ++i) {
        // Quads from neighbouring warps take the key lanes in different orders, and so from different banks.
        const Quad sum = shared.sums[lane][quad / 4 * 32 + (i ^ quad / 4 % 2) * 4 + quad % 4];
        #pragma unroll
        for (int j = 0; j < 4; ++j) out[j] += sum.at[j];
      }
      {% if not wkv6 %}
      #pragma unroll
      for (int j = 0; j < 4; ++j) out[j] *= p.scale;
      {% endif %}
      store_floats(out, y, true);
    }
  }

  #pragma unroll
  for (int i = 0; i < KEYS; ++i) store_floats(state[i], memory + key_of(i) * p.state_strides[2], WIDE);
}

extern "C" __global__ void __launch_bounds__({{ threads }}, {{ blocks_per_sm }})
{{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  admit_next_kernel();
  if (p.surveys) return survey(p);
  const int sequence = blockIdx.x / p.heads, head = blockIdx.x % p.heads;
  Rows rows{sequence, 0, p.tokens};
  if (p.offsets) {
    const int valid = valid_requests(p);
    if (sequence == p.requests) {  // one more than there are, for the rows of none
      const Claimed claimed(p, valid);
      fill(p, {0, 0, claimed.begin}, head, 0);
      return fill(p, {0, claimed.end, p.tokens}, head, claimed.after);
    }
    if (sequence >= valid) return;
    rows = {0, i64(offset_at(p, sequence)), i64(offset_at(p, sequence + 1))};
  }
  if (rows.begin == rows.end) return;
  const u64 slot = claimed_slot(p, sequence);
  if (slot >= p.pool) return fill(p, rows, head, NOT_A_NUMBER);
  float* memory = p.state + slot * p.state_strides[0];
  if (p.wide) recur<true>(p, rows, head, memory);
  else recur<false>(p, rows, head, memory);
}
