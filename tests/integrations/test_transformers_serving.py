"""transformers' continuous batching, and the kernels that `--for transformers` lists."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from transformers import ContinuousBatchingConfig, GenerationConfig

import xqajit
from tests.cli.program import rows, run
from tests.integrations.test_transformers import CHANGES, LEFT, TOKENS, pair
from tests.marks import slow
from xqajit.integrations.transformers import enable_batching, kernels, register

PROMPTS = [TOKENS[0, :9].tolist(), TOKENS[1, :2].tolist()]  # the first outgrows a step and the window


@pytest.fixture(autouse=True)
def engine_in_use(emulated):
    engine = emulated(sm_count=1)
    register(engine)
    with torch.no_grad():
        yield engine


def generate_batch(model):
    results = model.generate_batch(
        PROMPTS,
        GenerationConfig(max_new_tokens=3, do_sample=False, eos_token_id=-1),
        ContinuousBatchingConfig(num_blocks=16, page_size=4, max_batch_tokens=4, return_logprobs=True),
        progress_bar=False,
    )
    assert [result.error for result in results.values()] == [None, None]
    return results.values()


# phimoe states its window only in the mask.
@pytest.mark.parametrize("family", ["gemma2", slow("gpt_oss"), slow("phimoe")])
def test_continuous_batching(family):
    ours, eager = pair(family)
    enable_batching(ours)
    for result in generate_batch(ours):
        tokens = torch.tensor([result.prompt_ids + result.generated_tokens])
        expected = eager(tokens).logits[0, -4:-1].log_softmax(-1)
        assert result.generated_tokens == expected.argmax(-1).tolist()
        torch.testing.assert_close(torch.tensor(result.logprobs), expected.amax(-1), atol=1e-2, rtol=0)
    assert ours.generate(TOKENS[:, :4], max_new_tokens=2).equal(eager.generate(TOKENS[:, :4], max_new_tokens=2))


def test_batching_is_refused_where_it_cannot_run():
    ours, eager = pair("llama", torch.float32)
    with pytest.raises(xqajit.InputError, match="float16 or bfloat16"):
        enable_batching(ours)
    with pytest.raises(xqajit.InputError, match="attn_implementation='eager'"):
        enable_batching(eager.half())


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "deepseek_v3"])
def test_the_listed_kernels_are_those_that_are_launched(engine_in_use, monkeypatch, family):
    monkeypatch.setitem(CHANGES, "deepseek_v3", CHANGES["deepseek_v3"] | {"v_head_dim": 16})
    model, launched = pair(family)[0], set()
    launch = xqajit.jit.call.Call.launch_exactly

    def recorded(call, spec, *arguments):
        launched.add(spec.shape())
        return launch(call, spec, *arguments)

    monkeypatch.setattr(xqajit.jit.call.Call, "launch_exactly", recorded)
    tokens, added = TOKENS[:, 2:6], torch.zeros(2, 1, 4, 4)
    for mask in (None, LEFT[:, 2:6], added.half(), added):
        model(tokens, attention_mask=mask)
    model(tokens, is_causal=False)
    enable_batching(model)
    generate_batch(model)
    listed = {spec.shape() for spec in kernels.specs(xqajit.read_model(model.config), dtype="fp16")}
    assert launched <= listed
    assert {replace(shape, row_tile=8) for shape in launched} == {replace(shape, row_tile=8) for shape in listed}


@pytest.mark.slow
def test_warm_for_transformers(tmp_path):
    pair("llama")[0].config.save_pretrained(tmp_path)
    call = ["warm", tmp_path, "--for", "transformers", "--arch", "sm_90a"]
    assert len(rows(*call, "--dtype", "fp16", "--max-q-len", 1)) == 6
    assert "page_size" in run(*call, "--page-size", 16, status=2).output


def test_listing_the_kernels_needs_no_torch():
    program = "import sys, xqajit.integrations.transformers.kernels; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
