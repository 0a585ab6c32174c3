"""A drafter, images and two ranks on model runner V2, which is vLLM's default on a GPU."""

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from vllm import LLM, SamplingParams

from tests.models.tiny import tiny_config
from tests.vllm.conftest import SMALL
from tests.vllm.test_engine import HEADS, LATENTS, PROMPTS, check, generate, logprobs, saved, tokens, warmed_engine
from tests.vllm.test_hybrids import DELTA_NET, rename_weights, saved_hybrid
from tests.vllm.v2 import dictate_drafts, with_graphs
from xqajit.integrations.serving.calls import process_engine

pytestmark = pytest.mark.usefixtures("runner_v2")
ONE_LAYER = {"num_hidden_layers": 1}


def saved_eagle(folder, target):
    """Returns its drafts as a function of the tokens so far. It is one Llama layer over embeddings and states."""
    torch.manual_seed(1)
    drafter, joining = transformers.LlamaModel(target.config).eval(), torch.randn(128, 256) / 16
    drafter.layers[0].input_layernorm = drafter.norm = torch.nn.Identity()
    for weight in drafter.layers.parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=128**-0.5)
    target.config.save_pretrained(folder)
    weights = {name: weight for name, weight in drafter.state_dict().items() if name.startswith("layers")}
    save_file(weights | {"fc.weight": joining}, folder / "model.safetensors")

    @torch.no_grad()
    def scores(known, drafts):
        states, each = target.model(torch.tensor([known[:-1]])).last_hidden_state, []
        for count in range(len(drafts)):
            embeddings = target.model.embed_tokens(torch.tensor([known[1:] + drafts[:count]]))
            last = drafter(inputs_embeds=torch.cat([embeddings, states], -1) @ joining.T).last_hidden_state[:, -1:]
            states = torch.cat([states, last], 1)
            each.append(target.lm_head(last).flatten())
        return torch.stack(each)

    return scores


def test_eagle_with_graphs_for_every_batch(start, tmp_path, monkeypatch):
    model = saved(tmp_path, "llama", **HEADS | ONE_LAYER)
    scores = saved_eagle(tmp_path / "eagle", model)
    graphs, replays = with_graphs(monkeypatch, "FULL", [4, 24])
    drafts = {"method": "eagle", "model": str(tmp_path / "eagle"), "num_speculative_tokens": 3}
    llm = start(tmp_path, speculative_config=drafts, **graphs)
    proposals = dictate_drafts(llm, model)
    check(model, generate(llm, [PROMPTS[0], tokens(30, 1)], count=7))
    assert len(replays) == 2 and len(proposals) > 4  # the model's graphs, and the drafter's
    for known, proposed in proposals:
        expected = scores(known, proposed)
        assert (expected[range(3), proposed] >= expected.amax(-1) - 0.03).all()


def test_gemma3_with_an_image(start, tmp_path, monkeypatch):
    text = tiny_config(
        "gemma3_text", **HEADS | {"sliding_window": 12}, layer_types=["sliding_attention", "full_attention"]
    )
    vision = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    marks = {"boi_token_index": 61, "image_token_index": 62, "eoi_token_index": 63}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision | {"image_size": 12, "patch_size": 4}, mm_tokens_per_image=9, **marks
    )
    torch.manual_seed(0)
    model = transformers.Gemma3ForConditionalGeneration._from_config(config, attn_implementation="eager").eval()
    for weight in model.parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=128**-0.5)
    model.save_pretrained(tmp_path)
    rename_weights(tmp_path, "vision_tower.", "vision_tower.vision_model.")  # as in the released checkpoints
    processor = saved_processor(tmp_path)
    llm = start(
        tmp_path, dtype="bfloat16", skip_tokenizer_init=False, limit_mm_per_prompt={"image": 1}, skip_mm_profiling=True
    )
    image = Image.fromarray(torch.randint(256, (12, 12, 3), dtype=torch.uint8).numpy())
    options = SamplingParams(temperature=0, max_tokens=2, logprobs=-1, ignore_eos=True, detokenize=False)
    prompt = {"prompt_token_ids": [1, 9, 20, 61, 30, 8], "multi_modal_data": {"image": image}}
    (result,) = llm.generate([prompt], options, use_tqdm=False)
    ids = torch.tensor([[*result.prompt_token_ids, result.outputs[0].token_ids[0]]])
    pixels = processor.image_processor(image, return_tensors="pt").pixel_values
    with torch.no_grad():
        expected, if_causal = (
            model(ids, pixel_values=pixels, token_type_ids=(ids == 62) * sees_ahead).logits[0, -2:].log_softmax(-1)
            for sees_ahead in (1, 0)
        )
    torch.testing.assert_close(logprobs(result), expected, atol=0.05, rtol=0)
    assert (expected - if_causal).abs().max() > 0.15


def saved_processor(folder):
    names = {0: "<pad>", 1: "<bos>", 2: "<eos>", 3: "<unk>", 4: "\n", 5: "\n\n", 6: "\n\n\n", 7: "\n\n\n\n"}
    marks = {"boi_token": "<start_of_image>", "image_token": "<image_soft_token>", "eoi_token": "<end_of_image>"}
    names |= dict(enumerate(marks.values(), 61))
    vocabulary = {names.get(index, f"t{index}"): index for index in range(64)}
    tokenizer = transformers.GemmaTokenizer(
        vocabulary, merges=[("\n", "\n")], mask_token=None, extra_special_tokens=marks
    )
    images = transformers.Gemma3ImageProcessorPil(size={"height": 12, "width": 12})
    processor = transformers.Gemma3Processor(images, tokenizer, image_seq_length=9)
    processor.save_pretrained(folder)
    return processor


def on_two_ranks(folder, monkeypatch, backend, prompts, in_each_rank=None, **options):
    """They meet through a file and talk on loopback. They may not compile, so the list of `warm` must be complete."""
    expected = warmed_engine(folder, tp=2, dcp=2)._entries
    variables = {"XQAJIT_NO_COMPILE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    process_engine.cache_clear()  # a forked rank would inherit it
    ranks = {"tensor_parallel_size": 2, "decode_context_parallel_size": 2, "worker_cls": "tests.vllm.on_cpu.CPUWorker"}
    llm = LLM(str(folder), attention_backend=backend, **SMALL | ranks | options)
    try:
        if in_each_rank:
            llm.collective_rpc(in_each_rank)
        results = generate(llm, prompts, count=3)
        results += generate(llm, [tokens(25, 5)], count=1)  # its last token is a step of one plain decode
        assert llm.collective_rpc(lambda worker: set(process_engine()._entries)) == [set(expected)] * 2
        return results
    finally:
        llm.llm_engine.engine_core.shutdown()


def test_a_hybrid_on_two_ranks_with_context_parallelism(tmp_path, monkeypatch):
    sizes = HEADS | DELTA_NET | {"num_key_value_heads": 1}
    model = saved_hybrid(tmp_path, "qwen3_5_text", **sizes)
    check(model, on_two_ranks(tmp_path, monkeypatch, "XQAJIT", [[5], *PROMPTS[:2]]))


def overstate_the_hosts_lengths(worker):
    """Under asynchronous scheduling, they still count the drafts that the last step rejected."""
    runner = worker.model_runner
    prepare = runner.prepare_inputs

    def overstating(*args, **named):
        batch = prepare(*args, **named)
        batch.seq_lens_cpu_upper_bound[: batch.num_reqs] += 2 * torch.from_numpy(~batch.is_prefilling_np)
        return batch

    runner.prepare_inputs = overstating
    runner.speculator.propose = lambda batch, *others, **named: torch.tensor([[9, 10]] * batch.num_reqs)


def test_deepseek_with_drafts_on_two_ranks_with_context_parallelism(tmp_path, monkeypatch):
    model = saved(tmp_path, "deepseek_v3", **LATENTS | ONE_LAYER)
    drafts = {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 1}
    prompts, options = [[5], [5, 6, 7], PROMPTS[1]], {"speculative_config": drafts, "cp_kv_cache_interleave_size": 2}
    check(model, on_two_ranks(tmp_path, monkeypatch, "XQAJIT_MLA", prompts, overstate_the_hosts_lengths, **options))
