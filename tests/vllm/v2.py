"""What the tests of model runner V2 share: graphs that replay without a GPU, and drafts of a known quality."""

from collections import Counter
from itertools import cycle
from types import SimpleNamespace

import torch
from vllm.config import CUDAGraphMode
from vllm.platforms.cpu import CpuPlatform
from vllm.v1.worker.cpu_worker import CPUWorker
from vllm.v1.worker.gpu.cudagraph_utils import CudaGraphManager


def runner_of(llm):
    runner = llm.llm_engine.engine_core.engine_core.model_executor.driver_worker.worker.model_runner
    assert llm.llm_engine.vllm_config.use_v2_model_runner
    return runner


def with_graphs(monkeypatch, mode, sizes):
    """Returns the engine's options, and a counter of replays by their manager's class.

    A replay runs the model on the metadata of the capture. So, as in a CUDA graph, only the buffers' contents are new.
    """
    replays, check, warm_up = Counter(), CpuPlatform.check_and_update_config, CPUWorker.compile_or_warm_up_model

    @torch.inference_mode()
    def capture(manager, create_forward, progress_bar_desc=""):
        for batch in manager._capture_descs.get(CUDAGraphMode.FULL, []):
            forward = create_forward(batch, warmup=False)
            forward(CUDAGraphMode.NONE)

            def replay(forward=forward):
                replays[type(manager).__name__] += 1
                forward(CUDAGraphMode.NONE)

            manager.graphs[batch] = SimpleNamespace(replay=replay)
        manager._graphs_captured = True

    def keep_sizes(config):
        check(config)
        config.compilation_config.cudagraph_capture_sizes = list(sizes)

    def capture_and_warm_up(worker):
        worker.model_runner.capture_model(profile_only=True)
        return warm_up(worker)

    monkeypatch.setattr(CudaGraphManager, "capture", capture)
    monkeypatch.setattr(CpuPlatform, "support_static_graph_mode", staticmethod(lambda: True))
    monkeypatch.setattr(CpuPlatform, "get_global_graph_pool", lambda platform: None)
    monkeypatch.setattr(CpuPlatform, "check_and_update_config", staticmethod(keep_sizes))
    monkeypatch.setattr(CPUWorker, "compile_or_warm_up_model", capture_and_warm_up)
    graphs = {"custom_ops": ["none"], "mode": 0, "cudagraph_mode": mode, "cudagraph_capture_sizes": list(sizes)}
    return {"enforce_eager": False, "compilation_config": graphs}, replays


def dictate_drafts(llm, model, runs_drafter=True):
    """Drafts become `model`'s own tokens, of which 2, 3, 0 and 1 are right in turn.

    Returns a list that gets each request's tokens so far, with what its real drafter has proposed.
    """
    runner, right_counts, proposals = runner_of(llm), cycle([2, 3, 0, 1, 2]), []
    propose, requests, count = runner.speculator.propose, runner.req_states, runner.num_speculative_steps

    def dictate(batch, *others, **named):
        real = propose(batch, *others, **named).tolist() if runs_drafter else [None] * batch.num_reqs
        drafts = []
        for index, own in zip(batch.idx_mapping.tolist(), real, strict=True):
            known = requests.all_token_ids.gpu[index, : requests.total_len.gpu[index]].tolist()
            if (
                requests.num_computed_tokens.gpu[index] == len(known) - 1 and own != [-1] * count
            ):  # it decodes, and is not at its end
                proposals.append((known, own))
            tokens, right = list(known), next(right_counts)
            for position in range(count):
                best = int(model(torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax())
                tokens.append(best if position < right else (best + 1) % 60)
            drafts.append(tokens[-count:])
        return torch.tensor(drafts)

    runner.speculator.propose = dictate
    return proposals
