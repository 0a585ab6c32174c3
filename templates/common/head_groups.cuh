{# Moves heads from one array to another, rotating and quantising on the way. Needs T, Stored, Params and runs.cuh. #}
{% from "common/indices.cuh" import index_at %}
{% set neox = rope_style == "neox" %}
{% set has_turns = rope_style != "none" and not rope_tables %}
// A thread takes one column of a group of one token's heads, so its loads are independent and share their angles.
constexpr int HEAD_SIZE = {{ head_size }}, GROUP = {{ group }}, THREADS = {{ threads }};
constexpr int WIDTH = 16 / sizeof(T);
constexpr int RUNS = {{ 2 if neox else 1 }};  // A column has this many runs of a head. NeoX's pairs lie in two.
constexpr int COLUMNS = {{ columns }};

{% include "common/groups.cuh" %}

struct Source {
  const T* first;
  i64 stride;
  int heads;
  {% if rope_style != "none" %}
  bool rotated;
  {% endif %}
  int size = HEAD_SIZE;  // A source's heads may be narrower.
};

struct Target {
  Stored* first;
  i64 stride;
  int heads;
  {% if mrope %}
  i64 position[3];  // The axes are time, height and width.
  {% elif rope_style != "none" %}
  i64 position;
  {% endif %}
  {% if quantized %}
  float scales[GROUP];
  {% endif %}
};
{% if rope_tables %}

{% include "common/rope_tables.cuh" %}
{% elif has_turns %}

// Lanes that index the constant bank differently take turns, so each block copies the frequencies out once.
// The gaps spread a warp's reads over the banks.
constexpr int PAIRS_PER_THREAD = WIDTH * RUNS / 2;
__shared__ u64 shared_turns[HEAD_SIZE / 2 + HEAD_SIZE / 2 / PAIRS_PER_THREAD];
INLINE u64& turns(u32 pair) { return shared_turns[pair + pair / PAIRS_PER_THREAD]; }

{% if mrope %}
INLINE void note_positions(const Params& p, u32 token, Target& target) {
  #pragma unroll
  for (int axis = 0; axis < 3; ++axis)
    target.position[axis] = {{ index_at("positions", "axis * p.axis_stride + token") }};
}

{% endif %}
INLINE void share_turns(const Params& p) {
  #pragma unroll 1
  for (int pair = threadIdx.x; pair < p.pairs; pair += THREADS) turns(pair) = p.turns[pair];
  __syncthreads();
}
{% endif %}

// A column holds N elements from each run of each head.
template <int N> struct Column {
  static constexpr int COUNT = (HEAD_SIZE / N + RUNS - 1) / RUNS;
  int starts[RUNS], size;
  {% if rope_style != "none" %}
  bool rotates;
  {% endif %}
  Run<T, N> runs[GROUP][RUNS];

  INLINE bool has(int run) const { return {{ "starts[run] < size" if side_sizes is defined else "HEAD_SIZE / N % RUNS == 0 || starts[run] < HEAD_SIZE" }}; }

  INLINE Column(const Params& p, const Source& source, int column) : size(source.size) {
    const int element = column * N;
    {% if neox %}
    // The elements that pass through are halved like the others.
    const bool paired = element < p.pairs;
    starts[0] = paired ? element : element + p.pairs;
    starts[1] = element + (paired ? p.pairs : COUNT * N);
    {% else %}
    starts[0] = element;
    {% endif %}
    {% if rope_style != "none" %}
    rotates = source.rotated && source.heads && {{ "paired" if neox else "element < 2 * p.pairs" }};
    {% endif %}
    #pragma unroll
    for (int head = 0; head < GROUP; ++head)
      #pragma unroll
      for (int run = 0; run < RUNS; ++run)
        if (head < source.heads && has(run))
          runs[head][run].load(source.first + head * source.stride + starts[run], N == WIDTH);
  }

  INLINE void store(const Params& p, const Target& target) const {
    {% if rope_style != "none" %}
    constexpr int PAIRS = N * RUNS / 2;
    float2 by[PAIRS];
    if (rotates) {
      {% if mrope %}
      const int first = starts[0]{{ " / 2" * (not neox) }};
      const u32 axes = axes_from(p.pair_axes, first);
      #pragma unroll
      for (int i = 0; i < PAIRS; ++i) {
        const i64 position = axes >> 2 * i & 1 ? target.position[1] : target.position[0];
        by[i] = rotation(turns(first + i), axes >> 2 * i & 2 ? target.position[2] : position, p.attention_factor);
      }
      {% elif rope_tables %}
      #pragma unroll
      for (int i = 0; i < PAIRS; ++i) by[i] = tabled_rotation(p, target.position, starts[0]{{ " / 2" * (not neox) }} + i);
      {% else %}
      #pragma unroll
      for (int i = 0; i < PAIRS; ++i)
        by[i] = rotation(turns(starts[0]{{ " / 2" * (not neox) }} + i), target.position, p.attention_factor);
      {% endif %}
    }
    {% endif %}
    #pragma unroll
    for (int head = 0; head < GROUP; ++head) {
      if (head >= target.heads) break;
      {% if quantized or rope_style != "none" %}
      float x[RUNS][N];
      #pragma unroll
      for (int run = 0; run < RUNS; ++run) runs[head][run].unpack(x[run]);
      {% endif %}
      {% if rope_style != "none" %}
      if (rotates) {
        #pragma unroll
        for (int i = 0; i < PAIRS; ++i) {
          float &first = {{ "x[0][i]" if neox else "x[0][2 * i]" }}, &second = {{ "x[1][i]" if neox else "x[0][2 * i + 1]" }};
          const float2 turned = rotate(first, second, by[i]);
          first = turned.x, second = turned.y;
        }
      }
      {% endif %}
      #pragma unroll
      for (int run = 0; run < RUNS; ++run) {
        {% if quantized %}
        #pragma unroll
        for (int i = 0; i < N; ++i) x[run][i] = unscale(x[run][i], target.scales[head]);
        const auto stored = Run<Stored, N>::pack(x[run]);
        {% elif rope_style != "none" %}
        const auto stored = rotates ? Run<Stored, N>::pack(x[run]) : runs[head][run];
        {% else %}
        const auto stored = runs[head][run];
        {% endif %}
        if (has(run)) stored.store(target.first + head * target.stride + starts[run], N == WIDTH);
      }
    }
  }
};

// Every thread of the block calls this. `locate` gives the Target, and may wait for memory: the loads go first.
template <class Locate> INLINE void move_heads(const Params& p, const Source& source, Locate locate) {
  if (p.wide) {
    static_assert(Column<WIDTH>::COUNT == COLUMNS, "the host counts other columns");
    const Column<WIDTH> column(p, source, threadIdx.x % COLUMNS);
    const Target target = locate();
    {% if has_turns %}
    share_turns(p);
    {% endif %}
    column.store(p, target);
  } else {
    using Narrow = Column<{{ 2 if rope_style == "gptj" else 1 }}>;
    {% if has_turns %}
    share_turns(p);
    {% endif %}
    const Target target = locate();
    #pragma unroll 1
    for (int column = threadIdx.x % COLUMNS; column < Narrow::COUNT; column += COLUMNS)
      Narrow(p, source, column).store(p, target);
  }
}
