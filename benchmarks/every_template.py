"""A short list of kernels that together render every template, as tests/benchmarks/test_disassembly.py checks."""

import numpy as np

from xqajit.jit.spec import Spec
from xqajit.ops.append.spec import AppendMlaSpec, AppendSpec
from xqajit.ops.concat_mla.spec import ConcatMlaSpec
from xqajit.ops.conv1d.spec import CausalConv1dSpec
from xqajit.ops.decode.spec import DecodeSpec
from xqajit.ops.delta_rule.spec import GatedDeltaRuleSpec
from xqajit.ops.indexer.spec import AppendIndexSpec, IndexScoresSpec, TopSlotsSpec
from xqajit.ops.mamba2.spec import Mamba2Spec
from xqajit.ops.merge.spec import MergeSpec
from xqajit.ops.mla.spec import MlaSpec
from xqajit.ops.prefixes.spec import FindPrefixesSpec
from xqajit.ops.rope.spec import RopeSpec
from xqajit.ops.rwkv.spec import RwkvSpec
from xqajit.ops.rwkv_mix.spec import RwkvDecaySpec, RwkvGateSpec, RwkvShiftSpec
from xqajit.ops.sdpa.spec import SdpaSpec
from xqajit.ops.sparse.spec import SparseMlaSpec, SparseSpec
from xqajit.ops.variant.variant import Variant

_VARIANT = Variant(lambda logit, _b, _h, q, k: np.tanh(logit) + (k - q) / 64, lambda _b, h, q, k: (q - k) % 3 != h)

KERNELS: list[tuple[Spec, str]] = [
    (DecodeSpec(128, 32, 8), "sm_90a"),
    (DecodeSpec(128, 32, 8, kv_dtype="fp8", rope_style="neox"), "sm_90a"),
    (DecodeSpec(128, 32, 8, kv_dtype="nvfp4", fused_append=True), "sm_120"),
    (DecodeSpec(64, 8, 2, beam_width=2, skip_softmax=True, fused_append=True), "sm_80"),
    (DecodeSpec(64, 8, 2, max_q_len=4, draft_mask=True, variant=_VARIANT), "sm_89"),
    (DecodeSpec(64, 8, 2, page_size=None, packed_keys=True, batch_invariant=True), "sm_80"),
    (DecodeSpec(128, 32, 8, max_q_len=512), "sm_80"),
    (DecodeSpec(128, 32, 8, max_q_len=512), "sm_90a"),
    (DecodeSpec(128, 32, 8, max_q_len=512, kv_dtype="fp8", fused_append=True), "sm_90a"),
    (DecodeSpec(128, 32, 8, max_q_len=512, fused_append=True), "sm_100"),
    (DecodeSpec(256, 16, 8, max_q_len=512), "sm_100"),
    (DecodeSpec(128, 32, 8, prefixes=True), "sm_90a"),
    (DecodeSpec(128, 32, 8, prefix_pass=True), "sm_90a"),
    (FindPrefixesSpec(), "sm_90a"),
    (MlaSpec(16, kv_dtype="fp8"), "sm_120"),
    (MlaSpec(128, dtype="fp8"), "sm_90a"),
    (DecodeSpec(128, 32, 8, "fp8", max_q_len=512, page_size=1), "sm_90a"),
    (MlaSpec(128), "sm_90a"),
    (MlaSpec(128), "sm_100"),
    (SparseSpec(128, 32, 8), "sm_80"),
    (SparseMlaSpec(16, kv_dtype="fp8_ds_mla"), "sm_90a"),
    (SparseMlaSpec(64, kv_dtype="fp8_ds_mla"), "sm_90a"),
    (SdpaSpec(64, 4, 2, mask="added", max_q_len=128), "sm_90a"),
    (SdpaSpec(20, 4, 2, dtype="float32", variant=_VARIANT), "sm_80"),
    (IndexScoresSpec(64, dtype="fp8", kv_dtype="fp8", page_size=64), "sm_90a"),
    (IndexScoresSpec(64, dtype="fp8", kv_dtype="fp8", page_size=64), "sm_89"),
    (IndexScoresSpec(64, dtype="fp8", kv_dtype="fp8", page_size=64), "sm_100"),
    (IndexScoresSpec(32, kv_dtype="fp8"), "sm_80"),
    (IndexScoresSpec(32), "sm_90a"),
    (TopSlotsSpec(), "sm_90a"),
    (AppendIndexSpec(kv_dtype="fp8"), "sm_90a"),
    (AppendSpec(128, kv_dtype="fp8", rope_style="neox"), "sm_90a"),
    (AppendSpec(128, kv_dtype="nvfp4", rope_style="gptj"), "sm_120"),
    (AppendMlaSpec(), "sm_90a"),
    (AppendMlaSpec(kv_dtype="fp8_ds_mla"), "sm_90a"),
    (ConcatMlaSpec(), "sm_90a"),
    (MergeSpec(), "sm_90a"),
    (RopeSpec(128), "sm_90a"),
    (RopeSpec(64, rope_tables=True), "sm_80"),
    (RwkvSpec(64), "sm_90a"),
    (RwkvSpec(64, "bfloat16", "gla"), "sm_80"),
    (GatedDeltaRuleSpec(128), "sm_90a"),
    (GatedDeltaRuleSpec(128, part="chunks"), "sm_90a"),
    (GatedDeltaRuleSpec(128, part="scan"), "sm_90a"),
    (GatedDeltaRuleSpec(128, by_channel=True, part="chunks"), "sm_120"),
    (Mamba2Spec(64, dtype="float16", part="scan"), "sm_80"),
    (CausalConv1dSpec(), "sm_90a"),
    (RwkvShiftSpec(), "sm_90a"),
    (RwkvDecaySpec(), "sm_90a"),
    (RwkvGateSpec(), "sm_90a"),
]
