"""FlashMLA's call against its own definition, in float64."""

import math

import numpy as np
import pytest
import torch

import xqajit
from xqajit.integrations.flash_mla import flash_mla_sparse_fwd, flash_mla_with_kvcache, get_mla_metadata
from xqajit.ops.packed import pack_records, unpack_records

HEADS = 16
SINKS = torch.tensor([-math.inf, math.inf, 30.0, *np.linspace(-2, 6, HEADS - 3)], dtype=torch.float32)


def call(q, cache, table=None, lengths=None, **options):
    return flash_mla_with_kvcache(q, cache, table, lengths, 512, *get_mla_metadata(lengths, HEADS, 1), **options)


def queries():
    return torch.randn(2, 2, HEADS, 576, generator=torch.manual_seed(0)).bfloat16()


def records():
    packed = pack_records(np.random.default_rng(0).standard_normal((2, 64, 1, 576)))
    return torch.from_numpy(packed).view(torch.float8_e4m3fn), torch.from_numpy(unpack_records(packed)).flatten(0, 2)


def check(got, q, keys, visible, scale, sinks=None):
    """`visible` is [B, S, keys]."""
    logits = (q.double() @ keys.T * scale).masked_fill(~visible[:, :, None], -math.inf)
    lse = logits.logsumexp(-1)
    total = lse if sinks is None else lse.logaddexp(sinks.double())
    want = (logits - total[..., None]).exp().nan_to_num(0) @ keys[:, :512]
    assert ((got[0] - want).norm(dim=-1) <= 1e-2 * want.norm(dim=-1)).all() and got[1].is_contiguous()
    torch.testing.assert_close(got[1].double(), lse.where(lse > -math.inf, math.inf).mT, atol=1e-2, rtol=0)


@pytest.mark.parametrize("causal", [True, False])
def test_dense_with_fewer_keys_than_queries(causal):
    q, cache = queries(), torch.randn(2, 64, 1, 576).bfloat16()
    lengths, table = torch.tensor([50, 1], dtype=torch.int32), torch.tensor([[1], [0]], dtype=torch.int32)
    position = torch.arange(128) - 64 * table
    ends = lengths[:, None] - torch.tensor([int(causal), 0])
    visible = (position[:, None] >= 0) & (position[:, None] < ends[..., None])
    check(call(q, cache, table, lengths, causal=causal), q, cache.double().flatten(0, 2), visible, 576**-0.5)


@pytest.mark.parametrize("batch", [slice(2), slice(1, 2)])
def test_sparse_with_sinks_lengths_and_an_empty_row(batch):
    q, (cache, keys) = queries(), records()
    indices = torch.stack([torch.randperm(128)[:70] for _ in range(4)]).view(2, 2, 70).int()
    indices[0, 0] = indices[1, 1, 3] = -1
    counts, visible = torch.tensor([70, 20], dtype=torch.int32), torch.zeros(2, 2, 129, dtype=torch.bool)
    visible.scatter_(-1, indices.where(torch.arange(70) < counts[:, None, None], -1).long() % 129, True)
    q, indices, counts, visible = (x[batch] for x in (q, indices, counts, visible))
    out = torch.empty_like(q)[..., :512]
    options = {"indices": indices, "topk_length": counts, "attn_sink": SINKS, "softmax_scale": 0.05, "out": out}
    got = call(q, cache, is_fp8_kvcache=True, **options)
    assert got[0] is out
    check(got, q, keys, visible[..., :128], 0.05, SINKS)
    assert call(q, cache, is_fp8_kvcache=True, **options | {"attn_sink": SINKS * math.nan})[0].isnan().all()


@pytest.mark.slow
def test_sparse_pages_of_any_size():
    q, (cache, keys), indices = queries(), records(), torch.randperm(122)[:80].view(2, 2, 20).int()
    visible = torch.zeros(2, 2, 122, dtype=torch.bool).scatter_(-1, indices.long(), True)
    got = call(q, cache[:, :61], is_fp8_kvcache=True, indices=indices)
    check(got, q, keys.view(2, 64, 576)[:, :61].flatten(0, 1), visible, 576**-0.5)


@pytest.mark.slow
def test_sparse_prefill():
    q, kv, counts = queries().flatten(0, 1), torch.randn(9, 1, 576).bfloat16(), torch.tensor([4, 2, 4, 0]).int()
    indices = torch.tensor([[8, -(2**31), 3, 9], [0, 1, 2, 3], [-1, 99, -7, 9], [0, 1, 2, 3]]).int()[:, None]
    visible = torch.zeros(1, 4, 9, dtype=torch.bool)
    visible[0, 0, [3, 8]] = visible[0, 1, :2] = True
    out, largest, lse = flash_mla_sparse_fwd(q, kv, indices, 0.05, 512, SINKS, counts)
    check((out[None], lse.T.contiguous()[None]), q[None], kv[:, 0].double(), visible, 0.05, SINKS)
    logits = (q.double() @ kv[:, 0].double().T * 0.05).masked_fill(~visible[0, :, None], -math.inf)
    torch.testing.assert_close(largest.double(), logits.amax(-1), atol=1e-3, rtol=0)
    assert flash_mla_sparse_fwd(q, kv, indices, 0.05, return_max_logits=False)[1] is None


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"extra_k_cache": torch.zeros(1)}, "extra_k_cache is not supported"),
        ({"extra_topk_length": torch.zeros(1)}, "extra_topk_length is not supported"),
        ({"cache": torch.zeros(1, 64, 1, 584, dtype=torch.uint8)}, "V4's packed formats"),
        ({"cache": torch.zeros(1, 64, 2, 656, dtype=torch.uint8)}, "k_cache has shape"),
        ({"is_fp8_kvcache": False}, "contradicts k_cache"),
        ({"cache": torch.zeros(1, 64, 1, 576, dtype=torch.uint8)}, "mla_decode takes plain fp8"),
        ({"out": torch.zeros(2, 3, HEADS, 512).bfloat16()[:, :2]}, "out has strides"),
        ({"topk_length": torch.zeros(2)}, "topk_length has type"),
        ({"causal": True}, "causal cannot go with indices"),
        ({"indices": None}, "block_table must be"),
        ({"indices": torch.zeros(4, 8, dtype=torch.int32)}, "indices has shape"),
        ({"indices": None, "topk_length": torch.zeros(2)}, "topk_length has no meaning"),
    ],
)
def test_refusals(wrong, cause):
    given = {"cache": records()[0], "is_fp8_kvcache": True, "indices": torch.zeros(2, 2, 8, dtype=torch.int32)}
    with pytest.raises(xqajit.InputError, match=cause):
        call(queries(), **given | wrong)
