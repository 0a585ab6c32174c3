{# Needs numbers.cuh. With `stores_may_collide`, two threads may store to one address, and either wins. #}
{% set st = "st.global" ~ ".relaxed.gpu" * (stores_may_collide is defined) %}
template <int BYTES> struct Access;
template <> struct Access<1> { using Type = u8; };
template <> struct Access<2> { using Type = u16; };
template <> struct Access<4> { using Type = u32; };
template <> struct Access<8> { using Type = uint2; };
template <> struct Access<16> { using Type = uint4; };

// A run is N neighbouring elements as memory holds them. Nothing waits for a load until `unpack` or `store` needs it.
template <class T, int N> struct Run {
  static constexpr int BYTES = N * sizeof(T), BITS = 8 * sizeof(T), PER_WORD = 4 / sizeof(T);
  using Whole = typename Access<BYTES>::Type;
  using Element = typename Access<sizeof(T)>::Type;
  u32 words[(BYTES + 3) / 4] = {};

  // This is one access, to an address that is a multiple of the run's size.
  INLINE void load(const T* from) {
    const Whole whole = *(const Whole*)from;
    if constexpr (BYTES == 16) words[0] = whole.x, words[1] = whole.y, words[2] = whole.z, words[3] = whole.w;
    else if constexpr (BYTES == 8) words[0] = whole.x, words[1] = whole.y;
    else words[0] = whole;
  }
  // Left to itself, the compiler splits some wide stores into four.
  INLINE void store(T* to) const {
    const u64 at = __cvta_generic_to_global(to);
    if constexpr (BYTES == 16)
      asm volatile("{{ st }}.v4.u32 [%0], { %1, %2, %3, %4 };"
                   :: "l"(at), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
    else if constexpr (BYTES == 8)
      asm volatile("{{ st }}.v2.u32 [%0], { %1, %2 };" :: "l"(at), "r"(words[0]), "r"(words[1]) : "memory");
    {% for bytes in 4, 2, 1 %}
    else if constexpr (BYTES == {{ bytes }})
      asm volatile("{{ st }}.u{{ 8 * bytes }} [%0], %1;" :: "l"(at), "r"(words[0]) : "memory");
    {% endfor %}
  }

  // These make one access if `wide`, which promises alignment and a whole run. Otherwise they move the first `count` one by
  // one.
  INLINE void load(const T* from, bool wide, int count = N) {
    if (wide) return load(from);
    *this = {};
    #pragma unroll
    for (int i = 0; i < N; ++i)
      if (i < count) words[i / PER_WORD] |= (u32)((const Element*)from)[i] << i % PER_WORD * BITS;
  }
  INLINE void store(T* to, bool wide, int count = N) const {
    if (wide) return store(to);
    #pragma unroll
    for (int i = 0; i < N; ++i)
      if (i < count) Run<T, 1>{ {words[i / PER_WORD] >> i % PER_WORD * BITS} }.store(to + i);
  }

  INLINE void unpack(float (&x)[N]) const {
    #pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (BITS == 32) x[i] = __uint_as_float(words[i]);
      else {
        const float2 pair = unpack2<T>(words[i / PER_WORD] >> (i & ~1) % PER_WORD * BITS);
        x[i] = i % 2 ? pair.y : pair.x;
      }
    }
  }
  static INLINE Run pack(const float (&x)[N]) {
    Run run;
    #pragma unroll
    for (int i = 0; i < N; i += BITS == 32 ? 1 : 2) {
      if constexpr (BITS == 32) run.words[i] = __float_as_uint(x[i]);
      else run.words[i / PER_WORD] |= pack2<T>(x[i], N > 1 ? x[i + 1] : 0.f) << i % PER_WORD * BITS;
    }
    return run;
  }
};

// load_floats and store_floats move N values, in as many runs as those fill. `wide` and `count` are as in Run.
template <class T, int N> constexpr int RUN_SIZE = N * sizeof(T) < 16 ? N : 16 / sizeof(T);

template <class T, int N> INLINE void load_floats(float (&x)[N], const T* from, bool wide, int count = N) {
  constexpr int SIZE = RUN_SIZE<T, N>;
  #pragma unroll
  for (int i = 0; i < N; i += SIZE) {
    Run<T, SIZE> run;
    run.load(from + i, wide, count - i);
    run.unpack((float (&)[SIZE])x[i]);
  }
}

template <class T, int N> INLINE void store_floats(const float (&x)[N], T* to, bool wide, int count = N) {
  constexpr int SIZE = RUN_SIZE<T, N>;
  #pragma unroll
  for (int i = 0; i < N; i += SIZE) Run<T, SIZE>::pack((const float (&)[SIZE])x[i]).store(to + i, wide, count - i);
}
