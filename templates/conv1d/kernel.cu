{% include "recurrent/prelude.cuh" %}

// A thread takes a few channels of one chunk of a sequence. The first chunk's thread reads the state and also replaces
// it, so that no other can overtake it.
constexpr int CHUNK = {{ chunk_tokens }}, CHANNELS = {{ thread_channels }}, WIDTH = {{ width }}, KEPT = WIDTH - 1;
constexpr int LOADS_IN_FLIGHT = 8;

{% include "recurrent/chunk_finder.cuh" %}

using Values = float[CHANNELS];

struct Columns {
  const Params& p;
  int first, count;

  INLINE Run<T, CHANNELS> input(Token token) const {
    Run<T, CHANNELS> run;
    run.load(p.x + token.offset(p.x_strides) + first, p.wide, count);
    return run;
  }
  INLINE void store_output(Token token, const Values& y) const { store_floats(y, p.y + token.offset(p.y_strides) + first, p.wide, count); }
  // Calls visit(address, channel) for each of the thread's elements in a row of a state.
  template <class Stored, class Visit> INLINE void for_row(Stored* state, int row, Visit visit) const {
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c)
      if (c < count) visit(state + row * p.state_strides[1] + (first + c) * p.state_strides[2], c);
  }
};

// Reads the inputs before the sequence, and leaves those that the next call may need.
template <class Stored> INLINE void exchange_history(Stored* state, const Sequence& sequence, Columns columns, Values (&history)[KEPT]) {
  // Counted from the oldest input of the history, the state keeps `rows` from `dropped` on.
  const int dropped = sequence.accepted ? 1 : sequence.count, rows = KEPT + sequence.count - dropped;
#pragma unroll
  for (int row = 0; row < KEPT && !sequence.is_new; ++row)
    columns.for_row(state, max(sequence.accepted - 1, 0) + row, [&](Stored* from, int c) { history[row][c] = to_float(*from); });
#pragma unroll
  for (int row = 1; row < KEPT; ++row)
    if (row >= dropped) columns.for_row(state, row - dropped, [&](Stored* to, int c) { store_float(to, history[row][c]); });
#pragma unroll 1
  for (int row = max(KEPT - dropped, 0); row < rows; ++row) {
    Values x;
    columns.input(sequence.first + (dropped + row - KEPT)).unpack(x);
    columns.for_row(state, row, [&](Stored* to, int c) { store_float(to, x[c]); });
  }
}

INLINE void convolve(const Params& p, const Sequence& sequence, int skipped, int count, Columns columns) {
  const Token first = sequence.first + skipped;
  Numbers<1> raw_weights[WIDTH][CHANNELS];
  Numbers<CHANNELS> raw_bias;
#pragma unroll
  for (int i = 0; i < WIDTH * CHANNELS; ++i)
    raw_weights[i / CHANNELS][i % CHANNELS].load(NUMBERS(weight), Token{columns.first + min(i % CHANNELS, columns.count - 1), i / CHANNELS}, 0);
  raw_bias.load(NUMBERS(bias), columns.first, false, columns.count);
  Values history[KEPT] = {}, weights[WIDTH], bias;
  if (skipped) {
#pragma unroll
    for (int row = 0; row < KEPT; ++row) columns.input(first + (row - KEPT)).unpack(history[row]);
  } else {
    WITH_STATE(p, sequence.first_slot, exchange_history, sequence, columns, history);
  }
#pragma unroll
  for (int i = 0; i < WIDTH * CHANNELS; ++i) weights[i / CHANNELS][i % CHANNELS] = raw_weights[i / CHANNELS][i % CHANNELS].value();
  raw_bias.unpack(bias);

#pragma unroll 1
  for (int done = 0; done < count; done += LOADS_IN_FLIGHT) {
    Run<T, CHANNELS> inputs[LOADS_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < LOADS_IN_FLIGHT; ++i)
      if (done + i < count) inputs[i] = columns.input(first + (done + i));
#pragma unroll
    for (int i = 0; i < LOADS_IN_FLIGHT; ++i) {
      if (done + i >= count) return;
      Values x, y;
      inputs[i].unpack(x);
#pragma unroll
      for (int c = 0; c < CHANNELS; ++c) {
        float sum = fmaf(weights[KEPT][c], x[c], bias[c]);
#pragma unroll
        for (int row = 0; row < KEPT; ++row) {
          sum = fmaf(weights[row][c], history[row][c], sum);
          history[row][c] = row + 1 < KEPT ? history[(row + 1) % KEPT][c] : x[c];
        }
        y[c] = p.has_silu ? sum * sigmoid(sum) : sum;
      }
      columns.store_output(first + (done + i), y);
    }
  }
}

extern "C" __global__ void __launch_bounds__({{ threads }}, 4) {{ entry }}(const __grid_constant__ Params p) {
  await_previous_kernel();
  admit_next_kernel();
  if (p.surveys) return survey(p);
  const int valid = valid_sequences(p), channel = (blockIdx.x % p.channel_blocks * THREADS + thread()) * CHANNELS;
  const Columns columns = {p, channel, p.channels - channel};
  const auto fill = [&](Token first, int count, float value) {
    Values y;
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) y[c] = value;
#pragma unroll 1
    for (int token = 0; token < count && columns.count > 0; ++token) columns.store_output(first + token, y);
  };
  if (p.offsets && blockIdx.x >= gridDim.x - p.channel_blocks) return fill_idle_rows(p, valid, fill);
  const ChunkNumber chunk = find_chunk(p, valid, blockIdx.x / p.channel_blocks);
  if (chunk.sequence < 0) return;
  const Sequence sequence = with_checked_slots(p, Sequence(p, chunk.sequence));
  // A grid for short sequences has no blocks for later chunks, so the first one's fill a sequence that is too long.
  if (!sequence.is_live) fill(sequence.first, chunk.skipped ? 0 : sequence.count, sequence.filler());
  else if (columns.count > 0) convolve(p, sequence, chunk.skipped, min(CHUNK, sequence.count - chunk.skipped), columns);
}
