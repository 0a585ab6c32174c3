{# Answers what the rest of the kernel asks about a call's new tokens. append.cuh and store_first.cuh write them. #}
{% if shape.append %}
INLINE bool has_new_keys(const Params& p) { return p.k_new; }

// A kernel that can write the cache gives the next one no early start under PDL. ptx/grid_dependency.cuh has the reason.
INLINE void admit_next_kernel_if_safe() {}
{% else %}
INLINE bool has_new_keys(const Params&) { return false; }
INLINE void admit_next_kernel_if_safe() { admit_next_kernel(); }
{% endif %}

{% if tiling.appends %}
// An appending launch takes the new tokens from k_new and v_new, and not from the cache.
INLINE bool is_appending(const Params& p) { return has_new_keys(p); }

// The last cached token is −1 where all of a sequence's tokens are new. That must not index the page table.
INLINE u32 cached_or_first(u32 token) { return max(int(token), 0); }
{% else %}
INLINE bool is_appending(const Params&) { return false; }
INLINE u32 cached_or_first(u32 token) { return token; }
{% endif %}
