{# Stores and transposes matrices of 8 by 8 16-bit elements. Four lanes hold a row, a pair each. #}
INLINE u32 transpose_matrix(u32 x) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(x) : "r"(x));
  return x;
}

{% for name, modifier in [("store_matrices", ""), ("store_matrices_transposed", ".trans")] %}
INLINE void {{ name }}(u32 address, const u32 (&x)[4]) {
{% if arch.number >= 90 %}
  asm volatile("stmatrix.sync.aligned.m8n8.x4{{ modifier }}.shared.b16 [%4], { %0, %1, %2, %3 };"
               ::"r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(address) : "memory");
{% else %}
  // As for stmatrix, the warp's earlier loads come first, and lane 8 i + r gives the address of row r of matrix i.
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const u32 own = __shfl_sync(ALL_LANES, address, 8 * i + threadIdx.x % 32 / 4) + threadIdx.x % 4 * 4;
    asm volatile("st.shared.u32 [%0], %1;" ::"r"(own), "r"({{ "transpose_matrix(x[i])" if modifier else "x[i]" }}) : "memory");
  }
{% endif %}
}

{% endfor %}
