// The logarithm of a decay. Raw gates are what the model's projections give.
INLINE float log_decay(const Params& p, float g, float rate, float bias) {
  if (!p.a_log) return g;
  return p.has_lower_bound ? p.lower_bound * sigmoid(rate * (g + bias)) : -rate * softplus(g + bias);
}

// One token's gates that are common to a head's channels.
struct HeadGates {
  Numbers<1> beta{{ ", g, a_log, bias" if not by_channel }};

  INLINE void load(const Params& p, Token token, int head) {
    beta.load(NUMBERS(beta), token, head);
{% if not by_channel %}
    g.load(NUMBERS(g), token, head), a_log.load(NUMBERS(a_log), Token{}, head), bias.load(NUMBERS(dt_bias), Token{}, head);
{% endif %}
  }
  INLINE float strength(const Params& p) { return p.beta_scale * (p.a_log ? sigmoid(beta.value()) : beta.value()); }
{% if not by_channel %}
  INLINE float log2_decay(const Params& p) { return LOG2_E * log_decay(p, g.value(), exp_fast(a_log.value()), bias.value()); }
{% endif %}
};
{% if by_channel %}

INLINE NumberArray channel_gates(const Params& p) { return NUMBERS(g); }

// The parameters of four channels.
struct Channels {
  Numbers<1> a_log;
  Numbers<4> bias;

  INLINE void load(const Params& p, int head, int channel, bool wide) {
    a_log.load(NUMBERS(a_log), Token{}, head), bias.load(NUMBERS(dt_bias), Token{}, head, channel, wide);
  }
  INLINE void to_decays(const Params& p, float (&gates)[4]) {
    float biases[4];
    bias.unpack(biases);
    const float rate = exp_fast(a_log.value());
#pragma unroll
    for (int i = 0; i < 4; ++i) gates[i] = exp_fast(log_decay(p, gates[i], rate, biases[i]));
  }
};
{% endif %}
