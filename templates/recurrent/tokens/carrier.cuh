constexpr int CARRIED_QUADS = (KEY_QUADS + TOKEN_LANES - 1) / TOKEN_LANES;

INLINE int carried_token() { return thread() / TOKEN_LANES; }
INLINE int carried_quad(int i = 0) { return i * TOKEN_LANES + thread() % TOKEN_LANES; }
INLINE bool carries_keys(int i) { return 4 * carried_quad(i) < KEYS; }
INLINE bool carries_values() { return 4 * carried_quad() < COLUMNS; }

// A thread's part of one token's inputs. The next round's arrive during this round's arithmetic.
struct Carrier {
  Run<T, 4> q[CARRIED_QUADS], k[CARRIED_QUADS], v;
  HeadGates gates;
{% if by_channel %}
  Numbers<4> decays[CARRIED_QUADS];
  Channels channels[CARRIED_QUADS];
{% endif %}
{% if skips %}
  Numbers<1> skip;
{% endif %}

  INLINE void load_parameters(const Params& p, Work work) {
{% if by_channel %}
#pragma unroll
    for (int i = 0; i < CARRIED_QUADS; ++i)
      if (carries_keys(i)) channels[i].load(p, work.head, 4 * carried_quad(i), p.wide);
{% endif %}
{% if skips %}
    skip = load_skip(p, work.head);
{% endif %}
  }

  INLINE void fetch(const Params& p, Token token, Work work) {
    gates.load(p, token, work.head);
    if (p.wide) fetch_rows(p, token, work, true);
    else fetch_rows(p, token, work, false);
  }

  INLINE void fetch_rows(const Params& p, Token token, Work work, bool wide) {
    const T* queries = p.q + token.offset(p.q_strides, work.shared.q);
    const T* keys = p.k + token.offset(p.k_strides, work.shared.k);
    const T* values = p.v + token.offset(p.v_strides, work.shared.v) + work.first_column;
#pragma unroll
    for (int i = 0; i < CARRIED_QUADS; ++i) {
      if (!carries_keys(i)) continue;
      q[i].load(queries + 4 * carried_quad(i), wide), k[i].load(keys + 4 * carried_quad(i), wide);
{% if by_channel %}
      decays[i].load(channel_gates(p), token, work.head, 4 * carried_quad(i), wide);
{% endif %}
    }
    if (carries_values()) v.load(values + 4 * carried_quad(), wide);
  }

  // Writes the token to shared memory, and returns the weight of its own value in its output. Whole warps call this.
  INLINE float deliver(const Params& p, Shared& shared) {
    const int token = carried_token();
    Quad queries[CARRIED_QUADS], keys[CARRIED_QUADS], values;
#pragma unroll
    for (int i = 0; i < CARRIED_QUADS; ++i) q[i].unpack(queries[i].at), k[i].unpack(keys[i].at);
    v.unpack(values.at);
    if (carries_values()) shared.v[token][carried_quad()] = values;
{% if delta %}
    const float query_squares = squares_of(queries), key_squares = squares_of(keys);
    const float query_factor = inverse_length(p, query_squares), key_factor = inverse_length(p, key_squares);
    if (carried_quad() == 0) shared.strength[token] = gates.strength(p);
{% else %}
    const float query_factor = 1, key_factor = gates.strength(p);
{% endif %}
{% if not by_channel %}
    if (carried_quad() == 0) shared.decay[token] = exp2_fast(gates.log2_decay(p));
{% endif %}
    float own_weight = {{ "skip.value()" if skips else 0 }};
#pragma unroll
    for (int i = 0; i < CARRIED_QUADS; ++i) {
      if (carried_quad(i) >= KEY_QUADS) continue;
      shared.q[token][carried_quad(i)] = scaled(queries[i], query_factor);
      shared.k[token][carried_quad(i)] = scaled(keys[i], key_factor);
{% if by_channel %}
      Quad decay;
      decays[i].unpack(decay.at), channels[i].to_decays(p, decay.at);
      shared.decay[token][carried_quad(i)] = decay;
{% endif %}
{% if bonus %}
      own_weight = channels[i].add_bonus(own_weight, queries[i].at, keys[i].at, decay.at);
{% endif %}
    }
{% if bonus %}
    own_weight = sum_of_lanes<1, TOKEN_LANES>(own_weight);
{% endif %}
    return own_weight;
  }

  static INLINE Quad scaled(Quad x, float factor) {
#pragma unroll
    for (int j = 0; j < 4; ++j) x.at[j] = __fmul_rn(x.at[j], factor);
    return x;
  }
{% if delta %}
  static INLINE float squares_of(const Quad (&x)[CARRIED_QUADS]) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 4 * CARRIED_QUADS; ++i) sum = fmaf(x[i / 4].at[i % 4], x[i / 4].at[i % 4], sum);
    return sum_of_lanes<1, TOKEN_LANES>(sum);
  }
{% endif %}
};

INLINE T* output_of(const Params& p, Token token, Work work) {
  return p.y + token.offset(p.y_strides, work.head) + work.first_column + 4 * carried_quad();
}

INLINE void store_output(const Params& p, const Shared& shared, [[maybe_unused]] float own_weight, Token token, Work work) {
  if (!carries_values()) return;
  const int quad = carried_quad();
  Quad y = {{ "Carrier::scaled(shared.v[carried_token()][quad], own_weight)" if bonus or skips else "{}" }};
#pragma unroll
  for (int i = 0; i < KEY_LANES; ++i) {
    // Quads from neighbouring warps take the key lanes in different orders, and so from different banks.
    const Quad sum = shared.sums[carried_token()][quad / 4 * 32 + (i ^ quad / 4 % 2) * 4 + quad % 4];
#pragma unroll
    for (int j = 0; j < 4; ++j) y.at[j] += sum.at[j];
  }
  store_floats(Carrier::scaled(y, p.scale).at, output_of(p, token, work), p.wide);
}
