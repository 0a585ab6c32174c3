"""The examples must give transformers' own tokens."""

import subprocess
import sys

import pytest
import torch
import transformers

import xqajit
from examples import generate, serve
from tests.models.tiny import random_model, tiny_config
from xqajit.runtime.devices import present_archs

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
FIBONACCI = [472, 585, 304]  # how it continues "def fibonacci(n):" in float16


def test_the_server_batches_requests_through_a_small_cache(emulated):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    model = random_model(tiny_config("llama", **sizes, num_hidden_layers=2, eos_token_id=None), dtype=torch.float16)
    shapes = [(3, 4), (serve.CHUNK + 2, 2), (15, 3), (1, 1)]
    requests = [serve.Request(torch.randint(3, 64, [length]).tolist(), new) for length, new in shapes]
    model.to("cuda" if torch.cuda.is_available() else "cpu")  # where steps are a graph
    server = serve.Server(model, emulated(sm_count=1), pages=3, batch_size=3)
    for cache in server.caches:
        cache.fill_(torch.nan)
    server.serve(requests)

    assert sorted(server.free_pages) == [0, 1, 2]
    for request in requests:
        expected = model.generate(
            torch.tensor([request.prompt], device=model.device), max_new_tokens=request.max_new_tokens, do_sample=False
        )
        assert request.prompt + request.generated == expected[0].tolist()
    with pytest.raises(ValueError, match="fit in 48 tokens"):
        server.serve([serve.Request([3] * 48, 1)])


@pytest.mark.slow
def test_generate():
    assert generate.main(["--tokens", "3"]) == FIBONACCI


@pytest.mark.slow
def test_smollm2_with_a_padded_batch(emulated):
    xqajit.integrations.transformers.register(emulated(sm_count=1))
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2, padding_side="left")
    batch = tokenizer(["def fibonacci(n):", "import"], padding=True, return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float16)
    expected = model.generate(**batch, max_new_tokens=1, do_sample=False)
    model.set_attn_implementation("xqajit")
    assert model.generate(**batch, max_new_tokens=1, do_sample=False).equal(expected)


@pytest.mark.slow
def test_serve_compiles_nothing_beside_a_bundle(tmp_path, monkeypatch):
    warm = ["warm", SMOLLM2, "--dtype", "float16", "--feature", "fused_append", "--max-q-len", str(serve.CHUNK)]
    warm += ["--arch", ",".join({"sm_90a", *present_archs()}), "--export", tmp_path / "bundle"]
    subprocess.run([sys.executable, "-m", "xqajit", *warm], check=True)
    monkeypatch.setenv("XQAJIT_CACHE_DIR", str(tmp_path / "empty"))
    story = "Once upon a time, in a small village by the sea, there lived an old fisherman who"  # ends beside a decode
    short, long = serve.main(["--bundle", str(tmp_path / "bundle"), "--tokens", "2", "def fibonacci(n):", story])
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float16)
    expected = model.generate(torch.tensor([long.prompt]), max_new_tokens=2, do_sample=False)
    assert (short.generated, long.generated) == (FIBONACCI[:2], expected[0, -2:].tolist())

    (tmp_path / "bare").mkdir()
    monkeypatch.setenv("XQAJIT_CACHE_DIR", str(tmp_path / "empty too"))
    with pytest.raises(xqajit.CacheMiss):
        serve.main(["--bundle", str(tmp_path / "bare")])


@pytest.mark.slow
def test_serve_gives_transformers_tokens_from_cubins_on_the_simulator():
    story = "The old fisherman rowed out each morning, and each evening he came home. " * 7 + "One day he"
    requests = serve.main(["--simulate", "--tokens", "4", "def fibonacci(n):", story])
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float16)
    for request in requests:
        expected = model.generate(torch.tensor([request.prompt]), max_new_tokens=4, do_sample=False)
        assert request.prompt + request.generated == expected[0].tolist()
