{% if arch.has_dependent_launch %}
// Under programmatic dependent launch (PDL), the stream's previous kernel may still run. Every thread calls this before it
// touches global memory or returns.
INLINE void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
// Once every block has called this or ended, the stream's next kernel may start, up to its own wait.
// A kernel that writes a KV cache never calls it: FlashInfer's XQA loads old tokens without waiting.
INLINE void admit_next_kernel() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }
{% else %}
INLINE void await_previous_kernel() {}
INLINE void admit_next_kernel() {}
{% endif %}
