"""Runs SGLang's engine in a fork, since a scheduler that fails kills its parent. A test's patches reach it."""

import multiprocessing
import os
import pickle
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import sglang
import torch

import xqajit
from tests.models.tiny import random_model, tiny_config
from tests.sglang import loopback
from xqajit.integrations.sglang import kernels
from xqajit.jit.arch import Arch
from xqajit.jit.op import kernels_of

# The same heads in every model, so that they share their kernels.
SIZES = {"num_hidden_layers": 2, "hidden_size": 128, "max_position_embeddings": 128, "num_attention_heads": 4}
HEADS = SIZES | {"head_dim": 64}
LATENTS = SIZES | {"num_key_value_heads": 4, "first_k_dense_replace": 2, "q_lora_rank": 32, "moe_layer_freq": 1}
LATENTS |= {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
LATENTS["rope_parameters"] = {  # SGLang's CPU platform has only this kind for MLA.
    **{"rope_type": "yarn", "rope_theta": 1e4, "factor": 2.0, "original_max_position_embeddings": 64},
    **{"mscale": 1.0, "mscale_all_dim": 1.0, "beta_fast": 32.0, "beta_slow": 1.0},
}
VOCABULARY = list(range(64))
SMALL = loopback.OPTIONS | {
    "attention_backend": "xqajit",
    "device": "cpu",
    "dtype": "float16",
    "page_size": 16,
    "context_length": 128,
    "max_total_tokens": 1024,
    "max_running_requests": 4,
    "chunked_prefill_size": 16,
    "skip_tokenizer_init": True,
    "grammar_backend": "none",
    "watchdog_timeout": 3000,
}


def tokens(count, seed):
    return torch.randint(3, 64, (count,), generator=torch.Generator().manual_seed(seed)).tolist()


PROMPTS = [tokens(3, 0), tokens(41, 1), tokens(9, 2)]  # The second takes several steps.


def saved(folder, family, **sizes):
    model = random_model(tiny_config(family, **sizes))
    if family == "gpt_oss":  # See conftest.py.
        for layer in model.model.layers:
            layer.mlp.forward = lambda x: (torch.zeros_like(x), None)
    save(model, folder)
    return model


def save(model, folder):
    half = deepcopy(model).half()
    weights = {
        name: x for name, x in half.state_dict().items() if model.config.model_type != "gpt_oss" or "mlp" not in name
    }
    half.save_pretrained(folder, state_dict=weights)


def note(kind, *values):
    """Reports from a scheduler to its test."""
    with Path(os.environ["NOTES"]).open("ab") as file:
        pickle.dump((kind, values), file)


def forked(function):
    forked.function = function  # A closure cannot be pickled, but the fork inherits it.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_call_inherited).result()


def _call_inherited():
    return forked.function()


def run(folder, *batches, count=4, **options):
    """Answers each batch of prompts in turn. Returns their results, and the notes by kind."""

    def work():
        os.environ |= loopback.store_in(own) | {"NOTES": f"{own}/notes"}
        multiprocessing.set_start_method("fork", force=True)  # This spares importing SGLang twice more.
        multiprocessing.set_start_method = lambda *method, **force: None
        with sglang.Engine(model_path=str(folder), **SMALL | options) as engine:
            results = [_answers(engine, prompts, count) for prompts in batches]
            loopback.check_sockets(psutil.Process())
        return results

    with TemporaryDirectory() as own:
        results, notes = forked(work), defaultdict(list)
        with Path(own, "notes").open("rb") as file:
            while file.peek():
                kind, values = pickle.load(file)
                notes[kind].append(values)
    _check_kernels(folder, notes, SMALL | options)
    return results, notes


def _check_kernels(folder, notes, options):
    """Start-up loads all that is launched, and `xqajit warm --for sglang` builds all that start-up loads."""
    features = ["batch_invariant"] * options.get("enable_deterministic_inference", False)
    features += ["draft_mask"] * (options.get("speculative_eagle_topk", 1) > 1)
    choices = {"dtype": "float16", "kv_dtype": options.get("kv_cache_dtype"), "page_size": options["page_size"] or 1}
    warmed = kernels.specs(xqajit.read_model(folder), **choices, features=features)
    launched, loaded = (chain.from_iterable(notes[kind]) for kind in ("launched", "loaded"))
    assert set() < _kernels_of(launched) <= _kernels_of(loaded) <= _kernels_of(warmed)


def _kernels_of(specs):
    found = (kernel for spec in specs for kernel in kernels_of(spec, Arch.parse("sm_90a")))
    return {spec.shape() if hasattr(spec, "shape") else spec for spec in found}


def _answers(engine, prompts, count):
    sampling = {"temperature": 0, "max_new_tokens": count, "ignore_eos": True}
    results = engine.generate(
        input_ids=prompts, sampling_params=sampling, return_logprob=True, token_ids_logprob=[VOCABULARY] * len(prompts)
    )
    return [
        result["meta_info"] | {"prompt": prompt, "answer": result["output_ids"][-count:]}
        for prompt, result in zip(prompts, results, strict=True)
    ]


def logprobs(result):
    return torch.tensor([[entry[0] for entry in step] for step in result["output_token_ids_logprobs"]])


def check(model, *batches, tolerance=0.03):
    """Compares every token's log-probability, at each step, with that of transformers in float32."""
    for result in (result for batch in batches for result in batch):
        prompt, answer = result["prompt"], result["answer"]
        with torch.no_grad():
            expected = model(torch.tensor([prompt + answer[:-1]])).logits[0, len(prompt) - 1 :].log_softmax(-1)
        torch.testing.assert_close(logprobs(result), expected, atol=tolerance, rtol=0)
        assert (expected[range(len(answer)), answer] >= expected.amax(-1) - tolerance).all()
