"""The call of FlashInfer's XQA backend."""

from torch import Tensor

from xqajit.errors import InputError
from xqajit.integrations.flashinfer.attend import Scale, attend, require_tensors
from xqajit.ops import checks


def xqa_batch_decode_with_kv_cache(
    query: Tensor,
    kv_cache: Tensor | tuple[Tensor, Tensor],
    workspace_buffer: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    max_seq_len: int,
    bmm1_scale: Scale = 1.0,
    bmm2_scale: Scale = 1.0,
    window_left: int = -1,
    out: Tensor | None = None,
    sinks: Tensor | None = None,
    kv_layout: str = "NHD",
    enable_pdl: bool | None = None,
    q_len_per_req: int | None = 1,
    o_scale: float | None = 1.0,
    mask: Tensor | None = None,
    kv_cache_sf: Tensor | tuple[Tensor, Tensor] | None = None,
    q_cu_seq_lens: Tensor | None = None,
) -> Tensor:
    """Computes softmax(bmm1_scale · q·k) · v · bmm2_scale · o_scale on the stored k and v.

    An fp8 `out` holds that / o_scale.

    `workspace_buffer`, `max_seq_len` and `enable_pdl` cannot change a result, and our kernel has no use for them.
    """
    count = checks.integer("q_len_per_req", 1 if q_len_per_req is None else q_len_per_req, int(q_cu_seq_lens is None))
    if q_cu_seq_lens is not None and count == 1:  # the default, which says nothing of the longest request
        if mask is not None:
            raise InputError("mask and q_cu_seq_lens need q_len_per_req, the most tokens of a request, above 1")
        require_tensors(query=query)
        count = len(query) if query.ndim else 1
    return attend(
        query,
        kv_cache,
        block_tables,
        seq_lens,
        bmm1_scale=bmm1_scale,
        bmm2_scale=bmm2_scale,
        window_left=window_left,
        out=out,
        sinks=sinks,
        kv_layout=kv_layout,
        count=count,
        o_scale=o_scale,
        mask=mask,
        kv_cache_sf=kv_cache_sf,
        q_cu_seq_lens=q_cu_seq_lens,
    )
