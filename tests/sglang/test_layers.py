"""What no tiny model reaches: the backend under SGLang's own layer and cache, against float64."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
from sglang.srt.model_executor.forward_context import ForwardContext, forward_context
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.models.gemma4_mm import Gemma4ForConditionalGeneration

import xqajit
from xqajit.integrations.serving.calls import process_engine
from xqajit.integrations.serving.kernels import Kernels
from xqajit.integrations.sglang.backend import XqajitBackend
from xqajit.integrations.sglang.layer import PagedAttention, Setting
from xqajit.integrations.sglang.step import Step
from xqajit.integrations.sglang.trees import TreeMasks
from xqajit.ops.attention.reference import attend, hide
from xqajit.ops.cases import relative_error

LENS, COUNTS = [7, 16], [3, 8]
PLACES = np.arange(16)


class Batch:
    """Two requests with a page each. Their last tokens are new, and two rows of padding follow those."""

    def __init__(self, heads_first=False, **layer):
        torch.manual_seed(0)
        self.q, self.keys = torch.randn(13, 4, 64).half(), torch.randn(2, 48, 2, 64).half()
        self.slots = torch.cat([16 + torch.arange(4, 7), 32 + torch.arange(8, 16)])
        cache = self.keys.index_fill(1, self.slots, torch.nan)
        cache = cache.unflatten(1, (3, 16)).transpose(2, 3).contiguous() if heads_first else cache
        self.layer, self.backend = RadixAttention(4, 64, 0.125, 2, 0, **layer), XqajitBackend.__new__(XqajitBackend)
        router = SimpleNamespace(read=lambda number: SimpleNamespace(kv=cache.unbind))
        self.backend.token_to_kv_pool = SimpleNamespace(layer_router=router)
        setting = Setting(process_engine(), Kernels("float16", False), 16, chunk=5)
        self.backend._layers = {self.layer: PagedAttention(setting, self.layer, False, ())}
        lens, offsets, table = (torch.tensor(x, dtype=torch.int32) for x in (LENS, [0, 3, 11], [[1], [2]]))
        self.backend.forward_metadata = Step(lens, offsets, 8, table)

    def check(self, *visible, **options):
        """`visible` says for each request which keys each position sees."""
        out = torch.full((13, 256), torch.nan).half()
        batch = SimpleNamespace(out_cache_loc=self.slots, _attn_output=out)
        k, v = torch.nn.functional.pad(self.keys[:, self.slots], (0, 0, 0, 0, 0, 2))
        self.backend.forward_extend(self.q.flatten(1), k, v, self.layer, batch, **options)
        assert not out[11:].any()
        for index, (q, got) in enumerate(zip(self.q[:11].split(COUNTS), out[:11].split(COUNTS), strict=True)):
            length = LENS[index]
            k, v = self.keys[:, 16 * (index + 1) :][:, :length].numpy()
            bias = hide(visible[index][length - len(q) : length, :length])
            expected, _ = attend(q.numpy(), k, v, 0.125, bias, self.layer.logit_cap)
            assert relative_error(got.view(-1, 4, 64).numpy(), expected) < 2e-3


AHEAD = PLACES - PLACES[:, None]
CAUSAL = AHEAD <= 0


@pytest.mark.parametrize(
    ("layer", "visible"),
    [
        ({"heads_first": True}, CAUSAL),
        ({"logit_cap": 1.0}, CAUSAL),
        ({"use_irope": True}, CAUSAL & (PLACES[:, None] // 5 == PLACES // 5)),
        ({"attn_type": AttentionType.ENCODER_ONLY}, AHEAD < 16),
        ({"attn_type": AttentionType.ENCODER_ONLY, "sliding_window_size": 2}, abs(AHEAD) <= 2),
    ],
    ids=["an HND cache", "a cap", "Llama 4's chunks", "an encoder", "an encoder's window"],
)
def test_what_a_token_sees(layer, visible):
    Batch(**layer).check(visible, visible, return_lse=False, topk_indices=None)


@pytest.mark.parametrize("window", [3, -1])
def test_gemma_4s_images_are_seen_whole_only_under_a_window(window):
    batch, image = Batch(sliding_window_size=window), SimpleNamespace(is_image=lambda: True, offsets=[(9, 14)])
    model = SimpleNamespace(config=SimpleNamespace(text_config=SimpleNamespace(use_bidirectional_attention="vision")))
    inputs = SimpleNamespace(
        extend_seq_lens_cpu=COUNTS, extend_prefix_lens_cpu=[4, 8], mm_inputs=[None, SimpleNamespace(mm_items=[image])]
    )
    with forward_context(ForwardContext(attn_backend=batch.backend)):
        Gemma4ForConditionalGeneration.prepare_attn_masks(model, inputs, torch.zeros(1), torch.bool)
    inside, near = np.isin(PLACES, range(9, 15)), -window <= AHEAD
    batch.check(*((CAUSAL & near, (CAUSAL | inside & inside[:, None]) & near) if window > 0 else (CAUSAL, CAUSAL)))


def test_an_argument_that_we_lack_is_refused():
    with pytest.raises(xqajit.InputError, match="rel_bias"):
        Batch().check(rel_bias=torch.zeros(1))


@pytest.mark.parametrize("with_earlier_tokens", [False, True])
def test_the_n_gram_drafters_masks(with_earlier_tokens):
    masks, trees = TreeMasks(4, 5, True, "cpu"), torch.rand(2, 5, 5, generator=torch.Generator().manual_seed(0)) < 0.5
    earlier = [torch.ones(5, length * with_earlier_tokens, dtype=torch.bool) for length in LENS]
    rows = torch.cat([torch.cat(parts, 1).flatten() for parts in zip(earlier, trees, strict=True)])
    masks.take(SimpleNamespace(custom_mask=rows, draft_token=torch.zeros(10)), torch.tensor([*LENS, 1]))
    assert torch.equal(masks.packed(3)[:10], xqajit.pack_mask(trees).flatten(0, 1))


def test_full_graphs_for_prefill_are_refused_at_their_capture():
    with pytest.raises(xqajit.SpecError, match="full graphs for prefill"):
        Batch().backend.init_forward_metadata_out_graph(SimpleNamespace(forward_mode=ForwardMode.EXTEND), True)
