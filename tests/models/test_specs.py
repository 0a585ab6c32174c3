"""`model.specs` must hold every kernel that serving calls for."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest

import xqajit
from tests.models.tiny import tiny_config
from xqajit.jit.arch import Arch
from xqajit.jit.dispatch import Dispatcher
from xqajit.jit.op import op_of
from xqajit.jit.render import render
from xqajit.jit.tuned import TunedPlans
from xqajit.ops import rwkv_mix
from xqajit.runtime.host import HostLauncher

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
LLAMA_70B = {"model_type": "llama", "hidden_size": 8192, "num_attention_heads": 64, "num_key_value_heads": 8}
RWKV = {"model_type": "rwkv6", "hidden_size": 128, "head_size": 64, "num_hidden_layers": 2}
COUNTS = [1, 2, 3, 4, 5, 8, 9, 16, 17, 33, 70, 256]


class Recorder(Dispatcher):
    """An engine that checks a call and notes the specs that it would launch."""

    def __init__(self):
        self.specs = set()
        super().__init__(
            lambda _: HostLauncher(xqajit.Emulator()), lambda spec, _: self.specs.add(spec), TunedPlans(), bind=True
        )


def zeros(*shape, dtype=BF16):
    return np.zeros(shape, dtype)


def sources(specs):
    """A key is a hash of the source, which query counts that share a row tile have in common."""
    arch = Arch.parse("sm_90a")
    return {render(op_of(spec).plan(spec, arch), arch) for spec in specs}


def of_type(specs, kind):
    return [spec for spec in specs if isinstance(spec, kind)]


@pytest.mark.parametrize(("tp", "heads"), [(1, (64, 8)), (8, (8, 1)), (16, (4, 1))])
def test_serving_calls_arrive_at_exactly_the_specs(tp, heads):
    model, engine = xqajit.read_model(LLAMA_70B), Recorder()
    (q_heads, kv_heads), rope = heads, model.layers[0].rope
    cache, one = zeros(4, 32, kv_heads, 128, dtype=E4M3), np.int32([0])
    for count, fused, masked in product(COUNTS, ["no", "append", "rotate"], [False, True]):
        new = zeros(1, count, kv_heads, 128)
        options = {"draft_mask": zeros(1, count, -(-count // 32), dtype=np.uint32)} if masked else {}
        options |= {} if fused == "no" else {"k_new": new, "v_new": new, "rope": rope if fused == "rotate" else None}
        q = zeros(1, count, q_heads, 128)
        xqajit.decode_attention(q, cache, cache.copy(), one, page_table=one[None], engine=engine, **options)
    new = zeros(1, kv_heads, 128)
    xqajit.append_kv(new, new, cache, cache.copy(), one, engine=engine)
    xqajit.append_kv(new, new, cache, cache.copy(), one, rope=rope, positions=one, engine=engine)
    xqajit.rope_qkv(zeros(1, q_heads + 2 * kv_heads, 128), one, rope, q_heads, kv_heads, engine=engine)
    xqajit.merge_states([new] * 2, [zeros(1, kv_heads, dtype=np.float32)] * 2, engine=engine)

    specs = model.specs(tp=tp, kv_dtype="fp8", page_size=32, features=["fused_append", "draft_mask"])
    assert len(specs) == len(sources(specs)) and sources(specs) == sources(engine.specs)


def test_mla_calls_arrive_at_exactly_the_specs():
    model, engine = xqajit.read_model({"model_type": "deepseek_v3"}), Recorder()
    cache, one = zeros(4, 16, 576), np.int32([0])
    for count in COUNTS:
        xqajit.mla_decode(zeros(1, count, 16, 576), cache, one, page_table=one[None], scale=0.1, engine=engine)
        keys = zeros(1, 16, count, 192)
        xqajit.sdpa(keys, keys, zeros(1, 16, count, 128), causal=True, engine=engine)
    xqajit.append_mla(zeros(1, 512), zeros(1, 64), cache, one, engine=engine)
    xqajit.concat_mla_k(zeros(1, 16, 192), zeros(1, 16, 128), zeros(1, 1, 64), engine=engine)
    xqajit.apply_rope(zeros(1, 16, 576)[..., 512:], one, model.layers[0].rope, engine=engine)
    xqajit.merge_states([zeros(1, 16, 512)] * 2, [zeros(1, 16, dtype=np.float32)] * 2, engine=engine)
    assert sources(model.specs(tp=8)) == sources(engine.specs)


def test_a_sparse_layers_calls_arrive_at_its_specs():
    model, engine = xqajit.read_model({"model_type": "deepseek_v32"}), Recorder()
    layer, one, table = model.layers[0], np.int32([0]), {"page_table": np.int32([[0]]), "engine": engine}
    q, weights = zeros(1, 64, 128), zeros(1, 64, dtype=np.float32)
    xqajit.apply_rope(q, one, layer.indexer.rope, engine=engine)
    for query, keys in [(q, zeros(4, 16, 128)), *product([q, q.astype(E4M3)], [zeros(4, 16, 132, dtype=np.uint8)])]:
        xqajit.append_index(zeros(1, 128), keys, one, engine=engine)
        xqajit.index_scores(query, weights, keys, one, **table)
    xqajit.top_slots(zeros(1, 16, dtype=np.float32), one, layer.top_k, page_size=16, **table)
    records, slots = zeros(4, 16, 656, dtype=np.uint8), zeros(1, layer.top_k, dtype=np.int32)
    xqajit.sparse_mla(zeros(1, 16, 576), records, slots, scale=layer.scale, kv_dtype="fp8_ds_mla", engine=engine)
    sparse, dense = (x.specs(8, "fp8_ds_mla") for x in (model, xqajit.read_model({"model_type": "deepseek_v3"})))
    assert set(sparse) - set(dense) == engine.specs


def test_three_axes_and_narrow_values_arrive_at_the_specs():
    engine, one, rope = Recorder(), np.int32([0]), xqajit.read_model({"model_type": "qwen3_5_text"}).layers[3].rope
    q, new, cache = zeros(1, 16, 256), zeros(1, 4, 256), zeros(4, 16, 4, 256)
    for positions in (one, np.int32([[0]] * 3)):
        turned = {"rope": rope, "positions": positions, "engine": engine}
        xqajit.apply_rope(q, **turned)
        xqajit.append_kv(new, new, cache, cache.copy(), one, **turned)
        xqajit.decode_attention(q, cache, cache.copy(), one, page_table=one[None], k_new=new, v_new=new, **turned)
    assert len(engine.specs) == 6
    assert engine.specs < set(xqajit.read_model({"model_type": "qwen3_5_text"}).specs(features="fused_append"))
    specs = xqajit.read_model({"model_type": "mimo_v2"}).specs()
    assert {(spec.head_size, spec.v_size) for spec in specs if spec.op in ("decode", "append_kv")} == {(192, 128)}


def test_ordinary_heads_with_fp8_queries_write_and_merge_in_bfloat16():
    specs = xqajit.read_model({"model_type": "llama"}).specs(dtype="fp8")
    wanted = {xqajit.DecodeSpec(128, 32, 32, "fp8"), xqajit.AppendSpec(128, "bf16", "fp8"), xqajit.MergeSpec()}
    assert wanted < set(specs)


def test_mla_with_fp8_queries_writes_and_merges_in_bfloat16():
    specs = xqajit.read_model({"model_type": "deepseek_v3"}).specs(dtype="fp8")
    assert {xqajit.MlaSpec(128, dtype="fp8"), xqajit.AppendMlaSpec("bf16", "fp8"), xqajit.MergeSpec()} < set(specs)


@pytest.mark.parametrize("most", [1, 2, 3, 6, 22])
def test_max_q_len_keeps_just_the_tiles_up_to_it(most):
    engine, cache, one = Recorder(), zeros(4, 16, 2, 24), np.int32([0])
    for count in range(1, most + 1):
        xqajit.decode_attention(zeros(1, count, 6, 24), cache, cache, one, page_table=one[None], engine=engine)
    specs = xqajit.read_model(tiny_config("llama")).specs(max_q_len=most)
    assert sources(of_type(specs, xqajit.DecodeSpec)) == sources(engine.specs)


def test_beams_and_features_add_to_the_plain_kernels():
    model = xqajit.read_model(LLAMA_70B)
    specs = model.specs(beam_width=4, features=xqajit.models.FEATURES)
    decodes = of_type(specs, xqajit.DecodeSpec)
    assert set(model.specs()) < set(specs)
    assert any(spec.beam_width == 4 and spec.rope_style == "neox" and spec.out_dtype for spec in decodes)
    assert any(spec.skip_softmax for spec in decodes) and any(spec.batch_invariant for spec in decodes)
    assert any(spec.prefixes for spec in decodes) and xqajit.FindPrefixesSpec() in specs


def test_rope_style_fuses_another_pairing_where_a_layer_rotates():
    def styles(family):
        specs = xqajit.read_model(tiny_config(family)).specs(rope_style="gptj")
        return {spec.rope_style for spec in of_type(specs, xqajit.DecodeSpec)}

    assert (styles("llama"), styles("gpt2")) == ({"none", "gptj"}, {"none"})


def test_rwkv6_gets_its_recurrence_and_its_blocks():
    specs = xqajit.read_model(RWKV).specs(dtype="fp32")
    assert set(specs) == {xqajit.RwkvSpec(64, "float32"), *rwkv_mix.specs(64, "float32")}


def test_a_rank_gets_its_own_alibi_slopes():
    layer = xqajit.read_model(tiny_config("bloom")).layers[0]
    assert sum((layer.shard(3, rank).alibi_slopes for rank in range(3)), ()) == layer.alibi_slopes


@pytest.mark.parametrize(
    ("config", "choices", "message"),
    [
        (LLAMA_70B, {"tp": 3}, "use one of 1, 2, 4, 8, 16, 32, 64"),
        (LLAMA_70B, {"tp": 0}, "tp=0"),
        (LLAMA_70B | {"num_attention_heads": 32, "num_key_value_heads": 8}, {"tp": 64}, "tp=64"),
        (LLAMA_70B, {"features": ["fused"]}, "fused_append"),
        (LLAMA_70B, {"beam_width": 17}, "beam_width"),
        (LLAMA_70B, {"max_q_len": 0}, "max_q_len"),
        (LLAMA_70B, {"rope_style": "half"}, "rope_style"),
        (LLAMA_70B, {"dtype": "float32"}, "dtype"),
        ({"model_type": "deepseek_v3"}, {"features": ["skip_softmax"]}, "skip_softmax"),
        ({"model_type": "deepseek_v3"}, {"beam_width": 2}, "beam_width"),
        (RWKV, {"kv_dtype": "fp8"}, "kv_dtype"),
    ],
)
def test_a_choice_that_cannot_be_served_is_refused(config, choices, message):
    with pytest.raises(xqajit.SpecError, match=message):
        xqajit.read_model(config).specs(**choices)
