"""What no tiny model reaches: the backend under SGLang's own layer and cache, against float64."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
from sglang.srt.managers.req_types import MultimodalDataItem, MultimodalInputs
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.model_executor.runner.metadata_glue_graph import MetadataGlueGraph
from sglang.srt.multimodal.modality import Modality

import xqajit
from tests.models.tiny import tiny_config
from xqajit.integrations.serving.calls import process_engine
from xqajit.integrations.serving.kernels import Kernels
from xqajit.integrations.sglang.backend import XqajitBackend
from xqajit.integrations.sglang.images import image_layers
from xqajit.integrations.sglang.layer import PagedAttention, Setting
from xqajit.integrations.sglang.tables import PageTables
from xqajit.integrations.sglang.trees import TreeMasks
from xqajit.ops.attention.reference import attend, hide
from xqajit.ops.cases import relative_error

LENS, COUNTS = [7, 16], [3, 8]
PLACES = np.arange(16)


class Batch:
    """Two requests with a page each. Their last tokens are new, and two rows of padding follow those."""

    def __init__(self, heads_first=False, images=None, **layer):
        torch.manual_seed(0)
        self.q, self.keys = torch.randn(13, 4, 64).half(), torch.randn(2, 48, 2, 64).half()
        self.slots = torch.cat([16 + torch.arange(4, 7), 32 + torch.arange(8, 16)])
        cache = self.keys.index_fill(1, self.slots, torch.nan)
        cache = cache.unflatten(1, (3, 16)).transpose(2, 3).contiguous() if heads_first else cache
        self.layer, self.backend = RadixAttention(4, 64, 0.125, 2, 0, **layer), XqajitBackend.__new__(XqajitBackend)
        router = SimpleNamespace(read=lambda number: SimpleNamespace(kv=cache.unbind), routes_to=lambda kind: False)
        requests = SimpleNamespace(req_to_token=torch.arange(48, dtype=torch.int32).view(3, 16), row_width=16)
        pools = {"token_to_kv_pool": SimpleNamespace(layer_router=router), "req_to_token_pool": requests}
        setting = Setting(process_engine(), Kernels("float16", False), 16, chunk=5, image_layers=images)
        vars(self.backend).update(pools, _trees=None, _prefixes=None, _image_layers=images)
        self.backend._tables = PageTables(SimpleNamespace(**pools, page_size=16))
        self.backend._layers = {self.layer: PagedAttention(setting, self.layer, False, ())}
        self.begin([1, 2], LENS, COUNTS)

    def begin(self, requests, lens, counts, mm_inputs=None):
        batch = SimpleNamespace(forward_mode=ForwardMode.MIXED, out_cache_loc=self.slots, mm_inputs=mm_inputs)
        batch.req_pool_indices, batch.seq_lens, batch.extend_seq_lens = map(torch.tensor, (requests, lens, counts))
        batch.seq_lens_cpu, batch.extend_seq_lens_cpu = batch.seq_lens, counts
        batch.extend_prefix_lens_cpu = np.subtract(lens, counts).tolist()
        self.backend.init_forward_metadata(batch)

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


def model_config(family, is_multimodal=True, **text):
    config = tiny_config(family, text_config=tiny_config(f"{family}_text", **text).to_dict())
    return SimpleNamespace(hf_config=config, hf_text_config=config.text_config, is_multimodal=is_multimodal)


@pytest.mark.parametrize(
    ("config", "window", "is_whole"),
    [
        (model_config("gemma3"), 3, True),
        (model_config("gemma3"), -1, True),
        (model_config("gemma3", is_multimodal=False), -1, False),
        (model_config("gemma4", use_bidirectional_attention="vision"), 3, True),
        (model_config("gemma4", use_bidirectional_attention="vision"), -1, False),
        (model_config("gemma4"), 3, False),
    ],
)
def test_where_an_images_tokens_see_each_other(config, window, is_whole):
    """The first request's image starts in the cache. The second request has two frames of a video, and a sound."""
    items = [(Modality.IMAGE, [(2, 5)])], [(Modality.VIDEO, [(8, 10), (11, 13)]), (Modality.AUDIO, [(14, 15)])]
    inputs = [[MultimodalDataItem(modality=kind, offsets=spans) for kind, spans in own] for own in items]
    batch = Batch(images=image_layers(config), sliding_window_size=window)
    batch.begin([1, 2], LENS, COUNTS, [MultimodalInputs(mm_items=own) for own in inputs])

    def visible(spans):
        insides = [(first <= PLACES) & (last >= PLACES) & is_whole for first, last in spans]
        return np.any([CAUSAL, *(x & x[:, None] for x in insides)], 0) & ((window < 0) | (-window <= AHEAD))

    batch.check(*(visible(own[0][1]) for own in items))


def test_an_image_that_a_chunk_cuts_is_reported(caplog):
    image = MultimodalInputs(mm_items=[MultimodalDataItem(modality=Modality.IMAGE, offsets=[(5, 9)])])
    batch = Batch(images="all")
    batch.begin([1, 2], LENS, COUNTS, [image, None])
    batch.check(CAUSAL | (PLACES[:, None] >= 5), CAUSAL)
    assert "--chunked-prefill-size -1" in caplog.text


def test_an_idle_ranks_request_may_be_longer_than_the_context():
    batch, q = Batch(), torch.ones(40, 256).half()
    batch.begin([0], [40], [40])
    assert batch.backend.forward_extend(q, None, None, batch.layer, SimpleNamespace(_attn_output=None)).isfinite().all()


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


def test_sglang_records_no_graph_of_the_work_before_a_replay():
    """That work copies the n-gram drafter's mask, which has a new address in each step."""
    glue, backend = MetadataGlueGraph("cpu"), Batch().backend
    glue.run(backend, SimpleNamespace(forward_mode=ForwardMode.TARGET_VERIFY), key=0)
    assert glue.disabled


def test_full_graphs_for_prefill_are_refused_at_their_capture():
    with pytest.raises(xqajit.SpecError, match="full graphs for prefill"):
        Batch().backend.init_forward_metadata_out_graph(SimpleNamespace(forward_mode=ForwardMode.EXTEND), True)
