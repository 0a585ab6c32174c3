"""vLLM's own layers and builders, on the batches that its CPU platform never makes."""

import math
import weakref
from dataclasses import replace
from functools import partial
from importlib.resources import files
from itertools import accumulate, pairwise
from types import SimpleNamespace

import pytest
import torch
from vllm import EngineArgs
from vllm.compilation.caching import aot_compile_hash_factors
from vllm.config import set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention, CrossAttention, EncoderOnlyAttention
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends.registry import AttentionBackendEnum
from vllm.v1.attention.backends.utils import create_fast_prefill_custom_backend
from vllm.v1.kv_cache_interface import KVCacheLayout

import xqajit
from tests.models.tiny import tiny_config
from tests.vllm import on_cpu
from xqajit.integrations.serving.calls import process_engine
from xqajit.integrations.vllm import shards, startup, support
from xqajit.integrations.vllm.latents import LatentCache
from xqajit.runtime.host import HostLauncher
from xqajit.runtime.recipe import Recipe

HEADS, KV_HEADS, SIZE, SCALE, BLOCKS_EACH = 4, 2, 64, 0.2, 3
SLOPES = [0.5, 0.25, 0.1, 0.05]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    tiny_config("llama", architectures=["LlamaForCausalLM"]).save_pretrained(folder)
    options = {"dtype": "float16", "block_size": 16, "skip_tokenizer_init": True, "enforce_eager": True}
    return EngineArgs(str(folder), attention_backend="XQAJIT", max_num_seqs=8, **options).create_engine_config()


@pytest.fixture(autouse=True)
def in_a_model(config):
    torch.manual_seed(0)
    config.compilation_config.static_forward_context.clear()
    with set_current_vllm_config(config), set_default_torch_dtype(torch.float16):
        yield


class Layer:
    def __init__(self, config, kind=Attention, name="layers.0", order=(0, 1, 2, 3), blocks=16, **options):
        options = {"num_kv_heads": KV_HEADS, "cache_config": config.cache_config, "prefix": name} | options
        self.config, self.name, self.module = config, name, kind(HEADS, SIZE, SCALE, **options)
        self.module.use_direct_call = True
        shape = blocks, options["num_kv_heads"], 16, SIZE + self.module.head_size_v
        stored = torch.full([shape[axis] for axis in order], math.nan).to(self.module.kv_cache_torch_dtype)
        self.module.kv_cache = stored.permute(*map(order.index, range(4)))
        self.builder = self.builder_of(self.module.get_attn_backend())

    def builder_of(self, backend):
        spec = self.module.get_kv_cache_spec(self.config)
        return backend.get_builder_cls()(spec, [self.name], self.config, torch.device("cpu"))

    def __call__(self, batch, q, k, v, step=None):
        steps = {self.name: step or self.builder.build(0, batch)}
        with set_forward_context(steps, self.config, slot_mapping={self.name: batch.slot_mapping}):
            return self.module(q, k, v).view(len(q), HEADS, -1)


def batch_of(counts, lengths=None, padding=0, blocks_each=BLOCKS_EACH, **others):
    """Block 0 is vLLM's null block."""
    lengths, offsets = torch.tensor(lengths or counts).int(), torch.tensor([0, *accumulate(counts)]).int()
    table = torch.arange(len(counts) * blocks_each).view(len(counts), -1).flip(1).int() + 1
    places = [(row, at) for row, count in enumerate(counts) for at in range(lengths[row] - count, lengths[row])]
    slots = torch.tensor([int(table[row, at // 16]) * 16 + at % 16 for row, at in places] + [-1] * padding)
    sizes = len(counts), len(slots), max(counts), int(lengths.max())
    return CommonAttentionMetadata(
        offsets, offsets, lengths, *sizes, table, slots, seq_lens_cpu_upper_bound=lengths, **others
    )


def inputs(tokens, v_size=SIZE):
    """Slices of one projection's result, as in a model."""
    widths = HEADS * SIZE, KV_HEADS * SIZE, KV_HEADS * v_size
    return torch.randn(tokens, sum(widths)).split(widths, -1)


def expected(q, k, v, causal=True, window=None, slopes=None, spans=()):
    """For one request, whose queries come last."""
    q = q.double().view(len(q), HEADS, -1)
    k, v = (x.double().view(len(x), KV_HEADS, -1).repeat_interleave(HEADS // KV_HEADS, 1) for x in (k, v))
    behind = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
    logits = SCALE * torch.einsum("qhd,khd->hqk", q, k)
    logits -= torch.tensor(slopes or [0] * HEADS, dtype=torch.float64)[:, None, None] * behind.abs()
    hidden = (causal & (behind < 0)) | (behind.abs() >= (window or math.inf))
    for first, last in spans:
        inside = (torch.arange(len(k)) >= first) & (torch.arange(len(k)) <= last)
        hidden &= ~(inside[-len(q) :, None] & inside)
    return torch.einsum("hqk,khd->qhd", logits.masked_fill(hidden, -math.inf).softmax(-1), v)


def assert_close(got, wanted):
    torch.testing.assert_close(got.double(), wanted, atol=4e-3, rtol=4e-3)


def assert_prompts_right(got, counts, arrays, **options):
    rows = [slice(*ends) for ends in pairwise([0, *accumulate(counts)])]
    each = [expected(*(x[own] for x in arrays), **options) for own in rows if own.start < own.stop]
    assert_close(got[: sum(counts)], torch.cat(each))
    assert not got[sum(counts) :].any()


@pytest.mark.parametrize("order", dict.fromkeys(layout.layer_view_order for layout in KVCacheLayout))
def test_every_order_of_the_cache_with_alibi_and_a_piecewise_graphs_padding(config, order):
    layer, arrays = Layer(config, order=order, alibi_slopes=SLOPES), inputs(24)
    assert_prompts_right(layer(batch_of([1, 19]), *arrays), [1, 19], arrays, slopes=SLOPES)


@pytest.mark.parametrize("kind", [Attention, EncoderOnlyAttention])
@pytest.mark.parametrize(("window", "slopes"), [(None, None), (4, None), (None, SLOPES)])
def test_without_causality(config, kind, window, slopes):
    layer, arrays = Layer(config, kind, per_layer_sliding_window=window, alibi_slopes=slopes), inputs(16)
    got = layer(batch_of([5, 11], causal=False), *arrays)
    assert_prompts_right(got, [5, 11], arrays, causal=False, window=window, slopes=slopes)


@pytest.mark.parametrize(
    ("kind", "captured", "most", "replayed"),
    [
        (Attention, [1, 1, 1, 1], 1, [1, 1, 0, 0]),
        (Attention, [3, 3, 3, 3], 3, [3, 1, 2, 0]),  # drafts, some of them trimmed on the device
        (Attention, [6, 6, 6, 6], 24, [1, 20, 0, 0]),
        (EncoderOnlyAttention, [6, 6, 6, 6], 6, [20, 2, 0, 0]),
    ],
)
def test_a_graph_replays_another_batch(config, monkeypatch, kind, captured, most, replayed):
    """As in a CUDA graph, only the launches are repeated, with their recorded arguments."""
    layer, batch, arrays, launches = Layer(config, kind), batch_of(captured), inputs(sum(captured)), []
    batch.max_query_len, workspace = most, HostLauncher.workspace
    with monkeypatch.context() as capturing:
        kept = []
        capturing.setattr(HostLauncher, "workspace", lambda *need: kept.append(workspace(*need)) or kept[-1])
        capturing.setattr(HostLauncher, "_launch", lambda *launch: launches.append(launch))
        out = layer(batch, *arrays, step=layer.builder.build_for_cudagraph_capture(batch))
    real = batch_of(replayed, padding=sum(captured) - sum(replayed))
    for name in ("query_start_loc", "seq_lens", "slot_mapping"):
        getattr(batch, name).copy_(getattr(real, name))
    layer.builder.build(0, batch)
    out.fill_(math.nan)
    for launch in launches:
        HostLauncher._launch(*launch)
    assert_prompts_right(out, replayed, arrays, causal=kind is Attention)


def test_a_graph_reads_the_prefixes_of_the_batch_that_it_replays(config, monkeypatch):
    monkeypatch.setattr(config.scheduler_config, "max_num_seqs", 16)
    layer, (q, k, v), launches, kept = Layer(config, blocks=1 + 16 * 25), inputs(16), [], []
    batch, workspace, hold = batch_of([1] * 16, blocks_each=25), HostLauncher.workspace, Recipe._allocate
    step = layer.builder.build_for_cudagraph_capture(batch)
    with monkeypatch.context() as capturing:
        capturing.setattr(HostLauncher, "workspace", lambda *need: kept.append(workspace(*need)) or kept[-1])
        capturing.setattr(Recipe, "_allocate", lambda *call: kept.append(call) or hold(*call))
        capturing.setattr(HostLauncher, "_launch", lambda *launch: launches.append(launch))
        out = layer(batch, q, k, v, step=step)
    table = batch.block_table_tensor
    table[:, :24] = table[0, :24]
    batch.seq_lens.fill_(385), batch.slot_mapping.copy_(16 * table[:, 24])
    prompt = layer.module.kv_cache[table[0, :24]] = torch.randn(24, KV_HEADS, 16, 2 * SIZE)
    keys, values = (part.flatten(1) for part in prompt.transpose(1, 2).flatten(0, 1).split(SIZE, -1))
    layer.builder.build(0, batch)
    with process_engine().emulator.profile() as profile:
        for launch in launches:
            HostLauncher._launch(*launch)
    each = [expected(q[[row]], torch.cat([keys, k[[row]]]), torch.cat([values, v[[row]]])) for row in range(16)]
    assert_close(out, torch.cat(each))
    assert profile.global_bytes_read < 4 * prompt.nbytes


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("window", [None, 9])
def test_the_tokens_of_an_image_see_each_other(config, monkeypatch, window, captured):
    monkeypatch.setattr(config.model_config, "is_mm_prefix_lm", True)
    layer, (q, k, v) = Layer(config, per_layer_sliding_window=window), inputs(40)
    monkeypatch.setattr(process_engine()._supply, "fetch", None)  # start-up has loaded all
    layer(batch_of([10, 6]), *(torch.cat([x[:10], x[20:26]]) for x in (q, k, v)))
    chunks = [torch.cat([x[10:20], x[26:]]) for x in (q, k, v)]
    graph = layer.builder.build_for_cudagraph_capture(batch_of([10, 14], [20, 20])) if captured else None
    # Spans that are past, that reach into the chunk, that lie in it, and that reach beyond it.
    for spans in ({0: [(1, 4), (8, 13), (15, 22)], 1: [(6, 9), (10, 12)]}, {0: [], 1: [(11, 15)]}, {0: [], 1: []}):
        batch = batch_of([10, 14], [20, 20], mm_req_doc_ranges=spans)
        step = layer.builder.build(0, batch)
        each = [
            expected(q[end - count : end], k[end - 20 : end], v[end - 20 : end], window=window, spans=spans[request])
            for request, (end, count) in enumerate([(20, 10), (40, 14)])
        ]
        assert_close(layer(batch, *chunks, step=graph or step), torch.cat(each))


def test_gemma_4_keeps_its_full_layers_causal(config, monkeypatch):
    monkeypatch.setattr(config.model_config, "is_mm_prefix_lm", True)
    layer, arrays = Layer(config), inputs(8)
    batch = batch_of([8], mm_req_doc_ranges={0: [(1, 5)]})
    step = layer.builder.build(0, batch)
    # The model's file is only read, since importing it needs the vision packages.
    assert "metadata.mm_prefix_range = None" in (files("vllm") / "model_executor/models/gemma4_mm.py").read_text()
    assert step.mm_prefix_range
    step.mm_prefix_range = None
    assert_close(layer(batch, *arrays, step=step), expected(*arrays))


def test_fp8_scales_for_each_head_from_a_reloaded_checkpoint(config, monkeypatch):
    monkeypatch.setattr(config.cache_config, "cache_dtype", "fp8")
    layer, (q, k, v) = Layer(config), inputs(5)
    layer(batch_of([5]), q, k, v)
    scales = torch.tensor([[0.02, 0.5], [0.3, 0.01]], dtype=torch.float32)
    layer.module._k_scale, layer.module._v_scale = scales
    layer.module.impl.process_weights_after_loading(torch.float16)
    by_element = scales.repeat_interleave(SIZE, 1)
    stored = [(x / scale).to(torch.float8_e4m3fn).float() * scale for x, scale in zip((k, v), by_element, strict=True)]
    assert_close(layer(batch_of([5]), q, k, v), expected(q, *stored))


@pytest.mark.parametrize(
    ("generation", "kv_dtype", "is_disabled", "rounds"),
    [(9, "fp8", False, True), (10, "fp8", False, True), (10, "fp8", True, False), (8, "fp8", False, False),
     (12, "fp8", False, False), (9, "fp8_e5m2", False, False)],
)  # fmt: skip
def test_q_is_rounded_where_vllms_default_backend_rounds_it(
    config, monkeypatch, generation, kv_dtype, is_disabled, rounds
):
    on_cpu.select_gpu(monkeypatch, generation)
    monkeypatch.setattr(config.cache_config, "cache_dtype", kv_dtype)
    monkeypatch.setattr(config.attention_config, "disable_flashinfer_q_quantization", is_disabled)
    module = Attention(HEADS, SIZE, SCALE, KV_HEADS, cache_config=config.cache_config)
    assert (module.query_quant is not None) == rounds


@pytest.mark.parametrize(("size", "slopes"), [(512, None), (SIZE, SLOPES)])
def test_q_stays_16_bit_on_hopper_beyond_flash_attention_3(config, monkeypatch, size, slopes):
    on_cpu.select_gpu(monkeypatch, 9)
    monkeypatch.setattr(config.cache_config, "cache_dtype", "fp8")
    assert Attention(HEADS, size, SCALE, KV_HEADS, slopes, cache_config=config.cache_config).query_quant is None


@pytest.mark.parametrize("invariant", [False, True])
def test_mla_keeps_q_16_bit_under_batch_invariance(config, monkeypatch, invariant):
    on_cpu.select_gpu(monkeypatch, 9)
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", str(int(invariant)))
    monkeypatch.setattr(config.model_config, "dtype", torch.bfloat16)
    (cache := LatentCache()).init_latent_cache("float8_e4m3", (9, 10))
    assert cache.supports_quant_query_input != invariant


def test_vllm_compiles_again_for_another_release_of_xqajit(config, monkeypatch):
    keys = []
    for release in "0.3.0", "0.3.0", "0.4.0":
        monkeypatch.setattr(support, "__version__", release)
        config.compilation_config.static_forward_context.clear()
        Attention(HEADS, SIZE, SCALE, KV_HEADS)
        keys.append(aot_compile_hash_factors(config))
    assert keys[0] == keys[1] != keys[2]


def test_fp8_queries_with_a_scale(config, monkeypatch):
    on_cpu.select_gpu(monkeypatch, 9)
    monkeypatch.setattr(config.cache_config, "cache_dtype", "fp8")
    layer, arrays = Layer(config), inputs(20)
    scales = {"_q_scale": 0.3, "_k_scale": 0.05, "_v_scale": 2.0}
    for name, scale in scales.items():
        getattr(layer.module, name).fill_(scale)
    rounded = [
        (x.float() / s).to(torch.float8_e4m3fn).float() * s for x, s in zip(arrays, scales.values(), strict=True)
    ]
    assert_prompts_right(layer(batch_of([1, 19]), *arrays), [1, 19], rounded)


def test_an_nvfp4_cache_keeps_what_it_can_hold_exactly(config, monkeypatch):
    monkeypatch.setattr(config.cache_config, "cache_dtype", "nvfp4")
    layer, (q, _, _) = Layer(config), inputs(20)
    spec = layer.module.get_attn_backend().customize_spec(layer.module.get_kv_cache_spec(config))
    assert spec.page_size_bytes == 16 * KV_HEADS * 2 * SIZE * 9 // 16
    layer.module.kv_cache = torch.full((16, spec.num_heads, 16, spec.state_content_bytes), 255, dtype=torch.uint8)
    layer.module._k_scale.fill_(0.5), layer.module._v_scale.fill_(0.25)
    runs = torch.tensor([-4, -1.5, -0.5, 0, 1, 2, 3])[torch.randint(7, (2, 20, KV_HEADS * SIZE // 16, 16))]
    runs[..., 0] = 6  # the largest of e2m1, so that each run's scale is its power of two
    k, v = (runs * 0.5 ** torch.randint(1, 4, (*runs.shape[:-1], 1))).flatten(2)
    assert_prompts_right(layer(batch_of([1, 19]), q, k, v), [1, 19], (q, k, v))
    with pytest.raises(xqajit.SpecError, match="head_size=96 must be a multiple of 64"):
        layer.module.get_attn_backend().customize_spec(replace(spec, head_size=96, head_size_v=96))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"per_layer_sliding_window": 4}, "a window"),
        ({"alibi_slopes": SLOPES}, "ALiBi"),
        ({"sinks": torch.ones(4)}, "sinks"),
    ],
)
def test_what_context_parallelism_lacks_is_refused_at_start_up(config, monkeypatch, options, reason):
    monkeypatch.setattr(shards, "get_dcp_group", lambda: SimpleNamespace(world_size=2, rank_in_group=0))
    layer = Layer(config, **options)
    layer.module.impl.dcp_world_size = 2
    with pytest.raises(xqajit.SpecError, match=f"no decode context parallelism for layers.0, which has {reason}"):
        layer.builder_of(layer.module.get_attn_backend())


@pytest.mark.parametrize("run", [1, 4])
def test_under_context_parallelism_each_draft_sees_its_ranks_keys_up_to_itself(config, monkeypatch, run):
    monkeypatch.setattr(config.parallel_config, "cp_kv_cache_interleave_size", run)
    batch, positions = batch_of([3, 1, 0, 4], [3, 9, 0, 22]), [0, 1, 2, 8, 18, 19, 20, 21, -1, -1]
    for rank in range(3):
        monkeypatch.setattr(shards, "get_dcp_group", partial(SimpleNamespace, world_size=3, rank_in_group=rank))
        step = shards.token_by_token(config, batch.query_start_loc, batch.seq_lens, batch.block_table_tensor, 10).values
        assert step["seq_lens"].tolist() == [sum(at // run % 3 == rank for at in range(end + 1)) for end in positions]
        assert torch.equal(step["page_table"][:8], batch.block_table_tensor[[0, 0, 0, 1, 3, 3, 3, 3]])


def test_the_log_names_the_layers_that_pass_over_the_flag(config, log):
    Layer(config)
    startup.prepare(config)
    assert not log.text
    other = AttentionBackendEnum.TRITON_ATTN.get_class()
    for index, is_draft in enumerate([False, False, True], 1):
        layer = Attention(HEADS, SIZE, SCALE, prefix=f"layers.{index}")
        layer.attn_backend, layer.is_draft_layer = other, is_draft
    startup.prepare(config)
    assert "2 of the model's layers, which run on TRITON_ATTN" in log.text
    assert "1 of the drafter's layers" in log.text and "--speculative-config" in log.text


def test_the_cache_that_vllm_profiles_with_is_let_go(config):
    layer, arrays = Layer(config), inputs(5)
    layer(batch_of([5]), *arrays)
    old = weakref.ref(layer.module.kv_cache.untyped_storage())
    layer.module.kv_cache = torch.zeros(20, KV_HEADS, 16, 2 * SIZE)
    assert old() is None
    assert_close(layer(batch_of([5]), *arrays), expected(*arrays))
    assert layer.module.kv_cache.any()


def test_a_layer_that_shares_a_cache_prefills_only_the_last_tokens(config):
    owner, (q, k, v) = Layer(config), inputs(12)
    owner(batch_of([5, 7]), q, k, v)
    layer = Layer(config, name="layers.1", kv_sharing_target_layer_name="layers.0")
    layer.module.kv_cache = owner.module.kv_cache
    layer.builder = layer.builder_of(create_fast_prefill_custom_backend("Fast", layer.module.get_attn_backend()))
    last = torch.tensor([4, 11, 11, 11])
    batch = batch_of([5, 7], logits_indices_padded=last, num_logits_indices=2, max_logits_per_req=1)
    got = layer(batch, q[last], *inputs(4)[1:])
    assert_close(got[:2], torch.cat([expected(q[4:5], k[:5], v[:5]), expected(q[11:], k[5:], v[5:])]))


def test_cross_attention(config):
    layer, (q, _, _), (_, k, v) = Layer(config, CrossAttention), inputs(6), inputs(23)
    lengths = torch.tensor([20, 3]).int()
    got = layer(batch_of([1, 5], encoder_seq_lens=lengths, encoder_seq_lens_cpu=lengths.numpy()), q, k, v)
    each = expected(q[:1], k[:20], v[:20], causal=False), expected(q[1:], k[20:], v[20:], causal=False)
    assert_close(got, torch.cat(each))


@pytest.mark.parametrize("window", [None, 70])
def test_a_tokens_bits_do_not_depend_on_where_the_batch_cuts_its_prompt(config, monkeypatch, window):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    length = 700
    layer, arrays = Layer(config, blocks=48, per_layer_sliding_window=window), inputs(length)
    whole = batch_of([length], blocks_each=44)
    layer.module.impl.do_kv_cache_update(
        layer.module, *(x.view(length, KV_HEADS, SIZE) for x in arrays[1:]), layer.module.kv_cache, whole.slot_mapping
    )

    def chunk(start, end):
        return layer(batch_of([end - start], [end], blocks_each=44), *(x[start:end] for x in arrays))

    token = length - 20
    together = chunk(token - 30, length)[30]
    for start, end in [(token, token + 1), (token - 1, token + 1), (token, token + 9), (token - 21, token + 2)]:
        assert torch.equal(chunk(start, end)[token - start], together), (start, end)


def test_what_no_declaration_covers_is_refused_by_name(config):
    with pytest.raises(xqajit.SpecError, match="dual_chunk_attention_config"):
        Layer(config, dual_chunk_attention_config={"chunk_size": 8})
    with pytest.raises(xqajit.SpecError, match="causality for each request"):
        Layer(config).builder.build(0, batch_of([1], causal=torch.ones(1).int()))
