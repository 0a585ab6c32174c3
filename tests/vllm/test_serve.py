"""`vllm serve`, with its spawned engine, on a real model and a bundle."""

import requests
import transformers

from tests.servers import SMOLLM2, from_bundle, serving


def test_smollm2_is_served_from_a_bundle_with_compiling_forbidden(tmp_path):
    variables = from_bundle(tmp_path, f"{SMOLLM2} --for vllm")
    prompt = "The capital of France is"
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    tokens = tokenizer(prompt, return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype="float32")
    expected = tokenizer.decode(model.generate(**tokens, max_new_tokens=2, do_sample=False)[0, -2:])

    flags = f"""{SMOLLM2} --attention-backend XQAJIT --dtype float16 --block-size 16 --max-model-len 64 --enforce-eager
        --kv-cache-memory-bytes 16M -cc.custom_ops+=none --worker-cls tests.vllm.on_cpu.CPUWorker"""
    with serving(f"vllm.entrypoints.cli.main serve {flags}", variables, "/health") as (url, _):
        request = {"prompt": prompt, "max_tokens": 2, "temperature": 0}
        answer = requests.post(f"{url}/v1/completions", json=request, timeout=600).json()
    assert answer["choices"][0]["text"] == expected
    assert any((tmp_path / "empty").rglob("*.db"))  # so it was xqajit that looked for kernels
