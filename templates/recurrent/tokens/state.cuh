// Neighbouring lanes hold neighbouring columns, and read the same keys from shared memory.
INLINE int column_quad() { return warp() * 4 + lane() % 4; }
INLINE int key_quad(int own) { return own * KEY_LANES + lane() / 4; }

// A thread's part of the state is squares of four keys by four columns, which either layout moves in wide accesses.
struct State {
  float squares[OWN_QUADS][4][4];

  static INLINE bool keys_are_contiguous(const Params& p) { return p.state_strides[2] == 1; }

  // Goes between memory's layout and the recurrence's, whose rows are keys.
  INLINE void swap_layout(const Params& p) {
    if (!keys_are_contiguous(p)) return;
#pragma unroll
    for (int i = 0; i < OWN_QUADS * 16; ++i) {
      if (i / 4 % 4 >= i % 4) continue;
      float &above = squares[i / 16][i / 4 % 4][i % 4], &below = squares[i / 16][i % 4][i / 4 % 4];
      const u32 swapped = unhoisted(__float_as_uint(above));  // Selects in place of the branch would need more registers.
      above = below, below = __uint_as_float(swapped);
    }
  }

  // Moves each row of each square, as memory has them.
  template <Direction DIRECTION, class Stored> INLINE void move(Stored* memory, const Params& p, Work work) {
    const u32 key = 4 * key_quad(0), column = work.first_column + 4 * column_quad();
    const i64 own = work.head * p.state_strides[1] + key * p.state_strides[2] + column * p.state_strides[3];
    const i64 step = p.state_strides[keys_are_contiguous(p) ? 3 : 2];
    const auto move_all = [&](bool wide) {
      Stored* square = memory + own;
#pragma unroll
      for (int i = 0; i < OWN_QUADS; ++i, square += 4 * KEY_LANES * p.state_strides[2]) {
        if (KEYS < 4 * KEY_QUADS && 4 * key_quad(i) >= KEYS) break;
        Stored* run = square;
#pragma unroll
        for (int row = 0; row < 4; ++row, run += step) {
          if (DIRECTION == Direction::LOAD) load_floats(squares[i][row], run, wide);
          else store_floats(squares[i][row], run, wide);
        }
      }
    };
    if (p.state_is_wide) move_all(true);
    else move_all(false);
  }

  // Starts the block's part on its way to L2.
  static INLINE void prefetch(const Params& p, u64 slot, Work work) {
    const bool by_keys = keys_are_contiguous(p);
    const int shift = p.state_type == 2 ? 2 : 1, rows = by_keys ? COLUMNS : KEYS, row_bytes = (by_keys ? KEYS : COLUMNS) << shift;
    const i64 first = slot * p.state_strides[0] + work.head * p.state_strides[1] + work.first_column * p.state_strides[3];
#pragma unroll 1
    for (int row = thread(); row < rows; row += THREADS) {
      const u8* start = (const u8*)p.state + (first + row * p.state_strides[by_keys ? 3 : 2] << shift);
#pragma unroll 1
      for (int byte = 0; byte < row_bytes; byte += 128) prefetch_to_l2(start + byte);
    }
  }

  INLINE void load(const Params& p, u64 slot, Work work) { WITH_STATE(p, slot, move<Direction::LOAD>, p, work); }
  INLINE void store(const Params& p, u64 slot, Work work) { WITH_STATE(p, slot, move<Direction::STORE>, p, work); }

  // Calls visit(cell, column, the key's entry of each row) for each cell. The rows have one number for each key.
  template <class Visit, class... Rows> INLINE void for_cells(Visit visit, const Rows&... rows) {
#pragma unroll
    for (int own = 0; own < OWN_QUADS; ++own) for_square(squares[own], visit, rows[key_quad(own)]...);
  }
  template <class Visit, class... Quads> static INLINE void for_square(float (&square)[4][4], Visit visit, Quads... quads) {
#pragma unroll
    for (int i = 0; i < 16; ++i) visit(square[i / 4][i % 4], i % 4, quads.at[i / 4]...);
  }

  INLINE void advance(Shared& shared, int token) {
    Quad update = shared.v[token][column_quad()], sum = {};
{% set decay_row, decay_argument = (", shared.decay[token]", ", float decay") if by_channel else ("", "") %}
{% if not by_channel %}
    const float decay = shared.decay[token];
{% endif %}
{% if delta %}
    Quad recalled = {};
    for_cells([&](float& cell, int j, float k{{ decay_argument }}) {
      cell = __fmul_rn(cell, decay);
      recalled.at[j] = fmaf(k, cell, recalled.at[j]);
    }, shared.k[token]{{ decay_row }});
#pragma unroll
    for (int j = 0; j < 4; ++j) update.at[j] = shared.strength[token] * (update.at[j] - sum_of_lanes<4, 32>(recalled.at[j]));
    for_cells([&](float& cell, int j, float q, float k) {
      cell = fmaf(k, update.at[j], cell);
      sum.at[j] = fmaf(q, cell, sum.at[j]);
    }, shared.q[token], shared.k[token]);
{% else %}
    for_cells([&](float& cell, int j, float q, float k{{ decay_argument }}) {
      const float next = fmaf(k, update.at[j], __fmul_rn(cell, decay));
      sum.at[j] = fmaf(q, {{ "cell" if bonus else "next" }}, sum.at[j]);
      cell = next;
    }, shared.q[token], shared.k[token]{{ decay_row }});
{% endif %}
    shared.sums[token][thread()] = sum;
  }
};
