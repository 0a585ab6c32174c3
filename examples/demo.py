"""Decodes one token for a batch shaped like Llama 3.1 8B's, on the GPU if there is one and else on the emulator."""

import sys
import time
from tempfile import TemporaryDirectory
from typing import Any

import ml_dtypes
import numpy as np

import xqajit
from xqajit.runtime.devices import present_archs

HEADS, KV_HEADS, HEAD_SIZE, PAGE_SIZE = 32, 8, 128, 16
LENGTHS = [300, 17, 129, 64]
TOLERANCE = 1e-2  # bfloat16 has 8 bits


def make_batch() -> dict[str, np.ndarray]:
    rng, pages_each = np.random.default_rng(0), -(-max(LENGTHS) // PAGE_SIZE)
    cache = len(LENGTHS) * pages_each, PAGE_SIZE, KV_HEADS, HEAD_SIZE
    shapes = {"q": (len(LENGTHS), HEADS, HEAD_SIZE), "k_cache": cache, "v_cache": cache}
    return {name: rng.standard_normal(shape).astype(ml_dtypes.bfloat16) for name, shape in shapes.items()} | {
        "seq_lens": np.array(LENGTHS, np.int32),
        "page_table": rng.permutation(cache[0]).reshape(len(LENGTHS), pages_each).astype(np.int32),
    }


def in_float64(batch: dict[str, np.ndarray]) -> np.ndarray:
    results = []
    for q, length, pages in zip(batch["q"], LENGTHS, batch["page_table"], strict=True):
        k, v = (batch[name][pages].reshape(-1, KV_HEADS, HEAD_SIZE)[:length] for name in ("k_cache", "v_cache"))
        groups = q.astype(float).reshape(KV_HEADS, -1, HEAD_SIZE)
        weights = np.exp(np.einsum("hgd,thd->hgt", groups, k.astype(float)) / HEAD_SIZE**0.5)
        results.append(np.einsum("hgt,thd->hgd", weights / weights.sum(-1, keepdims=True), v.astype(float)))
    return np.reshape(results, batch["q"].shape)


def fetch(engine: xqajit.Engine, spec: xqajit.DecodeSpec, arch: str) -> None:
    started = time.perf_counter()
    artifact = engine.compile(spec, arch)
    print(f"{artifact.origin + ':':10}{1000 * (time.perf_counter() - started):.1f} ms")


def decode(batch: dict[str, Any], engine: xqajit.Engine) -> tuple[np.ndarray, str]:
    """The result, and where it ran."""
    if not present_archs():
        return xqajit.decode_attention(**batch, engine=engine), f"{engine.emulator}, since there is no GPU"
    import cupy

    on_gpu = {name: cupy.empty(array.shape, array.dtype) for name, array in batch.items()}
    for name, array in batch.items():
        on_gpu[name].set(array)
    out = xqajit.decode_attention(**on_gpu, engine=engine)
    return out.get(), cupy.cuda.runtime.getDeviceProperties(out.device.id)["name"].decode()


def main() -> int:
    spec, arch = xqajit.DecodeSpec(HEAD_SIZE, HEADS, KV_HEADS), [*present_archs(), "sm_90a"][0]
    print(f"kernel:   {spec} for {arch}")
    with TemporaryDirectory() as cache_dir:  # empty, so that every run shows a compile
        fetch(xqajit.Engine(cache_dir), spec, arch)
        engine = xqajit.Engine(cache_dir, allow_compile=False)  # as a later process would
        fetch(engine, spec, arch)
        batch = make_batch()
        out, place = decode(batch, engine)
    expected = in_float64(batch)
    error = np.linalg.norm(out.astype(float) - expected) / np.linalg.norm(expected)
    print(f"batch:    {len(LENGTHS)} sequences of {LENGTHS} tokens, in pages of {PAGE_SIZE}")
    print(f"error:    {error:.1e} against float64 (at most {TOLERANCE:.0e})")
    print(f"ran on:   {place}")
    return int(not error <= TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
