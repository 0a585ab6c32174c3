"""`sglang serve`, with its spawned scheduler, on a real model and a bundle."""

import os
import subprocess
import sys

import requests
import torch
import transformers

from tests.servers import SMOLLM2, from_bundle, serving
from tests.sglang import loopback

FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


def test_smollm2_is_served_from_a_bundle_with_compiling_forbidden(tmp_path):
    fetch = f"import huggingface_hub as hub; print(hub.snapshot_download({SMOLLM2!r}, allow_patterns={FILES}))"
    online = os.environ | {"HF_HUB_OFFLINE": "0"}  # Only this process may leave the machine.
    folder = subprocess.check_output([sys.executable, "-c", fetch], env=online, text=True).splitlines()[-1]
    variables = from_bundle(tmp_path, f"{folder} --for sglang --page-size 16") | loopback.store_in(tmp_path)
    prompt = "The capital of France is"
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    tokens = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=2, do_sample=False)
    with torch.no_grad():
        expected = model(tokens).logits[0, -3:-1].log_softmax(-1).amax(-1)

    command = f"""tests.sglang.on_cpu serve {folder} --attention-backend xqajit --page-size 16 --dtype float16
        --device cpu --context-length 64 --max-total-tokens 1024 --max-running-requests 16 --grammar-backend none
        --skip-server-warmup --watchdog-timeout 3000 --nccl-port {loopback.OPTIONS["nccl_port"]}"""
    with serving(command, variables, "/model_info") as (url, server):
        request = {"model": "default", "prompt": prompt, "max_tokens": 2, "temperature": 0, "logprobs": 1}
        (answer,) = requests.post(f"{url}/v1/completions", json=request, timeout=600).json()["choices"]
        loopback.check_sockets(server)
    assert answer["text"] == tokenizer.decode(tokens[0, -2:])
    torch.testing.assert_close(torch.tensor(answer["logprobs"]["token_logprobs"]), expected, atol=0.05, rtol=0)
    assert any((tmp_path / "empty").rglob("*.db"))  # So it was xqajit that looked for kernels.
