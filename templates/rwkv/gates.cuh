// RWKV6 has no gate that is common to a head's channels.
struct HeadGates {
  INLINE void load(const Params&, Token, int) {}
  INLINE float strength(const Params&) { return 1; }
};

INLINE NumberArray channel_gates(const Params& p) { return NUMBERS(w); }

// The parameters of four channels.
struct Channels {
{% if bonus %}
  Numbers<4> bonus;

  INLINE void load(const Params& p, int head, int channel, bool wide) { bonus.load(NUMBERS(u), Token{}, head, channel, wide); }
{% else %}
  INLINE void load(const Params&, int, int, bool) {}
{% endif %}
  // A negative decay, such as its logarithm, is bad data.
  INLINE void to_decays(const Params&, float (&w)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) w[i] = w[i] >= 0 ? w[i] : NOT_A_NUMBER;
  }
{% if bonus %}
  // Adds these channels' r·u·k to the weight of a token's own value. A bad decay reaches the token's output this way.
  INLINE float add_bonus(float sum, const float (&r)[4], const float (&k)[4], const float (&w)[4]) {
    float u[4];
    bonus.unpack(u);
#pragma unroll
    for (int i = 0; i < 4; ++i) sum = w[i] >= 0 ? fmaf(__fmul_rn(r[i], u[i]), k[i], sum) : w[i];
    return sum;
  }
{% endif %}
};
