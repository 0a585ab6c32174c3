"""FlashInfer 0.6: its XQA, trtllm and batch decode, its prefills and MLA. Each builds with nvcc at its first call."""

import os
import shutil
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from cuda.pathfinder import find_nvidia_header_directory

from benchmarks.workloads.base import Inputs, Refused, Run, unwritten
from benchmarks.workloads.paged import Paged
from xqajit.runtime.devices import probe

if TYPE_CHECKING:
    from benchmarks.workloads.attention import Attention
    from benchmarks.workloads.mla import Mla
    from benchmarks.workloads.packed import Packed
    from benchmarks.workloads.prefixes import SharedPrefixes

_USUAL_CUDA = "/usr/local/cuda"
_WORKSPACE_BYTES = 1 << 30
_MOST_DRAFT_TOKENS = 31  # one word of mask


def _module(name: str) -> Any:
    _prepare_builds()
    return import_module(f"flashinfer.{name}")


@cache
def _prepare_builds() -> None:
    # FlashInfer takes the folder above nvcc's for CUDA's, which it is not where a link or a script stands in.
    nvcc = shutil.which("nvcc")
    if nvcc and not (Path(nvcc).parent.parent / "include" / "cuda.h").exists() and Path(_USUAL_CUDA).is_dir():
        os.environ.setdefault("CUDA_PATH", _USUAL_CUDA)
    # Its Hopper prefill includes curand_kernel.h, which a minimal toolkit lacks and torch's wheels bring. Their folder
    # also has another release's CUDA headers, so it goes where the compiler looks after the toolkit's own.
    if folder := find_nvidia_header_directory("curand"):
        os.environ["CPLUS_INCLUDE_PATH"] = os.pathsep.join(filter(None, [os.environ.get("CPLUS_INCLUDE_PATH"), folder]))


@cache
def _workspace(user: str, device: torch.device) -> torch.Tensor:
    """One each, since XQA keeps counters in it that must stay zero."""
    return torch.zeros(_WORKSPACE_BYTES, dtype=torch.uint8, device=device)


def _offsets(counts: list[int], inputs: Inputs) -> torch.Tensor:
    return inputs["seq_lens"].new_tensor([0, *counts]).cumsum(0).int()


def ragged_table(work: Paged, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each sequence's offset into one list of pages, that list, and the tokens in each last page."""
    last_page_lengths = (inputs["seq_lens"] - 1) % work.page_size + 1
    return _offsets(work.page_counts, inputs), inputs["page_table"][inputs["used_pages"]], last_page_lengths


def _window_left(work: "Attention") -> int:
    return work.window - 1 if work.window else -1


def xqa(work: "Attention", inputs: Inputs) -> Run:
    function, q = _module("decode").xqa_batch_decode_with_kv_cache, inputs["q"]
    if work.queries > _MOST_DRAFT_TOKENS:
        raise Refused("it is no prefill kernel")
    causal_bits = inputs["seq_lens"].new_tensor([[[(2 << row) - 1] for row in range(work.queries)]] * len(q))
    return partial(
        function,
        q.flatten(0, 1),
        (inputs["k_cache"], inputs["v_cache"]),
        _workspace("xqa", q.device),
        inputs["page_table"],
        inputs["seq_lens"],
        max(work.lengths),
        bmm1_scale=work.head_size**-0.5,
        window_left=_window_left(work),
        out=unwritten(q if work.queries > 1 else q[:, 0]),
        sinks=inputs["sinks"],
        q_len_per_req=work.queries,
        mask=causal_bits.view(torch.uint16) if work.queries > 1 else None,
        kv_cache_sf=tuple(inputs[name].view(torch.uint8) for name in inputs if name.endswith("_block_scales")) or None,
    )


def has_trtllm() -> bool:
    """On other GPUs than Blackwell's for data centres, that function only calls XQA."""
    return any(arch in ("sm_100", "sm_103") for arch in probe().archs[:1])


def trtllm(work: "Attention", inputs: Inputs) -> Run:
    function, q = _module("decode").trtllm_batch_decode_with_kv_cache, inputs["q"].flatten(0, 1)
    if work.queries > _MOST_DRAFT_TOKENS:
        raise Refused("it is no prefill kernel")
    return partial(
        function,
        q,
        (inputs["k_cache"], inputs["v_cache"]),
        _workspace("trtllm", q.device),
        inputs["page_table"],
        inputs["seq_lens"],
        max(work.lengths),
        bmm1_scale=work.head_size**-0.5,
        window_left=_window_left(work),
        out=unwritten(q),
        sinks=inputs["sinks"],
        kv_layout="NHD",
        backend="trtllm-gen",
        q_len_per_req=work.queries,
        multi_ctas_kv_counter_buffer=_workspace("trtllm's counters", q.device),  # or each call would zero new ones
    )


def _run_planned(wrapper: Any, work: "Attention", inputs: Inputs, *leading: torch.Tensor, **options: Any) -> Run:
    if work.sinks:
        raise Refused("it has no sinks")
    q = inputs["q"].flatten(0, -3)
    shape = *work.heads, work.head_size, work.page_size
    types = {"q_data_type": q.dtype, "kv_data_type": work.kv_dtype}
    if q.itemsize == 1:
        types["o_data_type"] = torch.bfloat16
    wrapper.plan(*leading, *shape, window_left=_window_left(work), **types, **options)
    return partial(wrapper.run, q, (inputs["k_cache"], inputs["v_cache"]), out=unwritten(q))


def batch_decode(work: "Attention", inputs: Inputs) -> Run:
    kind = _module("decode").BatchDecodeWithPagedKVCacheWrapper
    wrapper = kind(_workspace("wrappers", inputs["q"].device), use_tensor_cores=True)
    return _run_planned(wrapper, work, inputs, *ragged_table(work, inputs), q_len_per_req=work.queries)


def batch_prefill(work: "Attention", inputs: Inputs) -> Run:
    wrapper = _module("prefill").BatchPrefillWithPagedKVCacheWrapper(_workspace("wrappers", inputs["q"].device))
    query_offsets = _offsets(work.query_counts, inputs)
    return _run_planned(wrapper, work, inputs, query_offsets, *ragged_table(work, inputs), causal=True)


def ragged_prefill(work: "Packed", inputs: Inputs) -> Run:
    q, offsets = inputs["q"], inputs["offsets"]
    wrapper = _module("prefill").BatchPrefillWithRaggedKVCacheWrapper(_workspace("wrappers", q.device))
    shape = work.heads, work.heads, work.key_size, work.value_size
    wrapper.plan(offsets, offsets, *shape, causal=True, q_data_type=q.dtype)
    return partial(wrapper.run, q, inputs["k"], inputs["v"], out=unwritten(inputs["v"]))


def persistent(work: "Attention", inputs: Inputs) -> Run:
    """Its one kernel for decodes and prefills together."""
    q = inputs["q"]
    wrapper = _module("attention").BatchAttention("NHD", q.device)
    page_offsets, pages, _ = ragged_table(work, inputs)
    tables = _offsets(work.query_counts, inputs), page_offsets, pages, inputs["seq_lens"]
    shape = *work.heads, work.head_size, work.head_size, work.page_size
    wrapper.plan(*tables, *shape, causal=True, q_data_type=q.dtype, kv_data_type=work.kv_dtype)
    results = {"out": unwritten(q), "lse": q.new_empty(q.shape[:2], dtype=torch.float32)}
    return lambda: wrapper.run(q, (inputs["k_cache"], inputs["v_cache"]), **results)[0]


def cascade(work: "SharedPrefixes", inputs: Inputs) -> Run:
    """Its two levels are the groups and the requests. They are planned on the host, which is not timed."""
    table, pages, count = inputs["page_table"], work.shared // work.page_size, len(work.lengths)
    levels = [table[:: work.members, :pages], table[:, pages:]]
    wrapper = _module("cascade").MultiLevelCascadeAttentionWrapper(2, _workspace("wrappers", table.device))
    wrapper.plan(
        [_offsets([count // len(level)] * len(level), inputs) for level in levels],
        [_offsets([level.shape[1]] * len(level), inputs) for level in levels],
        [level.flatten() for level in levels],
        [table.new_full([work.groups], work.page_size), (inputs["seq_lens"] - 1) % work.page_size + 1],
        *work.heads,
        work.head_size,
        work.page_size,
        q_data_type=inputs["q"].dtype,
    )
    return partial(wrapper.run, inputs["q"].flatten(0, 1), (inputs["k_cache"], inputs["v_cache"]))


def mla(work: "Mla", inputs: Inputs) -> Run:
    wrapper = _module("mla").BatchMLAPagedAttentionWrapper(_workspace("wrappers", inputs["q"].device))
    q, widths = inputs["q"].flatten(0, 1), [work.value_size, work.key_size - work.value_size]
    page_offsets, pages, _ = ragged_table(work, inputs)
    tables = _offsets(work.query_counts, inputs), page_offsets, pages, inputs["seq_lens"]
    wrapper.plan(*tables, work.heads, *widths, work.page_size, True, work.scale, q.dtype, work.kv_dtype)
    parts = *q.split(widths, -1), *inputs["kv_cache"].split(widths, -1)
    scales = {"ckv_scale": 1.0, "kpe_scale": 1.0} if work.kv_dtype.itemsize == 1 else {}
    return partial(wrapper.run, *parts, out=unwritten(q, work.value_size), **scales)


def concat_mla_k() -> Callable[..., object]:
    return _module("concat_ops").concat_mla_k
