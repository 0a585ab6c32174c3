"""Speculative decoding in SGLang's own engine."""

import json
from copy import deepcopy

import pytest
import torch
from safetensors.torch import save_file
from sglang.kernels.ops.speculative.cache_locs import generate_draft_decode_kv_indices
from sglang.srt.configs.model_config import ModelConfig

from tests.sglang import graphs
from tests.sglang.engines import HEADS, LATENTS, PROMPTS, check, note, run, save, saved
from xqajit.integrations.sglang.drafts import DraftSteps

pytestmark = pytest.mark.usefixtures("noted_kernels")
STEPS, COUNT = 3, 7


@pytest.fixture(autouse=True)
def _checked_drafter(monkeypatch):
    """A drafter that reads the wrong keys changes no result. So its tables are compared with SGLang's own lists."""
    begin = DraftSteps._begin

    def checked(steps, batch, longest):
        begin(steps, batch, longest)
        slots, pool = steps.attn_backends[0].req_to_token_pool.req_to_token, steps.attn_backends[0].token_to_kv_pool
        size, branches, requests = pool.page_size, steps._branches, batch.req_pool_indices
        lists, starts = torch.zeros(STEPS, 1024, dtype=torch.int64), torch.zeros(STEPS, 17, dtype=torch.int32)
        last_layer = pool.layer_router.layer_ids()[-1]  # It has no window.
        positions = batch.seq_lens.repeat_interleave(branches)
        generate_draft_decode_kv_indices[STEPS, len(requests), branches](
            requests, slots, batch.seq_lens, lists, starts, positions, slots.stride(0), 1024, 17, 4, 4, 16, size
        )
        for backend, expected, bounds in zip(steps.attn_backends, lists, starts, strict=False):
            step = backend.forward_metadata
            for row, length in enumerate(step.seq_lens.tolist()):
                if requests[row // branches]:  # Request 0 is padding.
                    own, places = expected[bounds[row] : bounds[row + 1]], torch.arange(length)
                    read = step.page_table[row, places // size] * size + places % size
                    stored, keys = batch.seq_lens[row // branches], pool.layer_router.layer(last_layer).key()
                    assert torch.equal(read[stored:], own[stored:])
                    assert torch.equal(keys[read[:stored]], keys[own[:stored]])  # A branch may read a copy of a page.
                    if step.window_table is not None:
                        mapped = pool.full_to_swa_index_mapping[own]
                        assert torch.equal(step.window_table[row, places // size].long(), mapped // size)
                        assert step.window_slots[row] == mapped[-1]
                    note("drafted", step.window_table is not None)

    monkeypatch.setattr(DraftSteps, "_begin", checked)


def eagle_of(model, folder):
    """Its one layer is the model's first, so it guesses some tokens. With the noise, a first guess is often wrong."""
    first = {name.removeprefix("model."): x for name, x in model.state_dict().items() if ".layers.0." in name}
    del first["layers.0.input_layernorm.weight"]
    size = model.config.hidden_size
    folder.mkdir()
    first |= {"fc.weight": 10 * torch.diag(1 + 0.5 * torch.randn(2 * size))[:size], "fc.bias": torch.zeros(size)}
    save_file(first, folder / "model.safetensors")
    config = model.config.to_dict() | {"architectures": ["LlamaForCausalLMEagle"], "num_hidden_layers": 1}
    (folder / "config.json").write_text(json.dumps(config))
    return {"speculative_algorithm": "EAGLE", "speculative_draft_model_path": str(folder)}


def noisy_copy_of(model, folder):
    """Its first guess is often wrong, so that other branches are accepted."""
    drafter = deepcopy(model)
    drafter.model.norm.weight.data += 0.5 * torch.randn(model.config.hidden_size)
    save(drafter, folder)
    return {"speculative_algorithm": "STANDALONE", "speculative_draft_model_path": str(folder)}


@pytest.mark.parametrize(
    ("family", "sizes", "drafter", "branches", "page_size", "in_graphs"),
    [
        ("llama", HEADS, eagle_of, 2, 16, True),
        ("llama", HEADS, noisy_copy_of, 1, 16, False),
        ("gpt_oss", HEADS, noisy_copy_of, 3, 1, True),
        ("deepseek_v3", LATENTS, noisy_copy_of, 2, 16, False),
    ],
    ids=["an EAGLE tree", "a chain", "a tree with windows", "a tree with MLA"],
)
def test_drafts(tmp_path, monkeypatch, family, sizes, drafter, branches, page_size, in_graphs):
    model = saved(tmp_path, family, **sizes)
    if family == "deepseek_v3":  # SGLang would take the copy for an MTP layer, whose experts need a GPU.
        monkeypatch.setattr(ModelConfig, "_config_draft_model", lambda config: None)
    options = drafter(model, tmp_path / "drafter") | (graphs.enable(monkeypatch) if in_graphs else {})
    options |= {"speculative_num_steps": STEPS, "speculative_eagle_topk": branches, "page_size": page_size}
    (results,), notes = run(tmp_path, PROMPTS, count=COUNT, speculative_num_draft_tokens=3 + branches, **options)
    check(model, results)
    assert set(notes["drafted"]) == {(family == "gpt_oss",)}
    assert min(result["spec_verify_ct"] for result in results) < COUNT - 1
    assert len({runner for runner, padding in notes["replay"] if padding}) == 3 * in_graphs
