"""From a spec to a compiled kernel: rendering, NVRTC, caches and the engine. Knows no op."""
