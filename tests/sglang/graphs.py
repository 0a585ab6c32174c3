"""SGLang's own graph runners on the CPU. A replay repeats the captured function on the captured batch.

So the buffers, their padding and the batch's Python values are a real graph's. The addresses are not.
"""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

from sglang.srt.model_executor import forward_context
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.model_executor.model_runner_components import cuda_graph_setup
from sglang.srt.model_executor.runner import decode_cuda_graph_runner as decode
from sglang.srt.model_executor.runner import prefill_cuda_graph_runner as prefill
from sglang.srt.model_executor.runner_backend.base_breakable_graph_backend import BaseBreakableGraphBackend
from sglang.srt.model_executor.runner_backend.base_graph_backend import BaseGraphBackend
from sglang.srt.model_executor.runner_backend_utils.breakable_cuda_graph.context import enable_breakable_cuda_graph
from sglang.srt.speculative import eagle_draft_cuda_graph_runner as draft
from sglang.srt.speculative import eagle_draft_extend_cuda_graph_runner as draft_extend
from sglang.srt.speculative import eagle_worker_v2 as worker

from tests.sglang.engines import note


class Repeating(BaseGraphBackend):
    supports_shared_read_events = False

    def __init__(self, runner):
        self._runner, self._graphs = runner, {}

    def capture_session(self, stream=None):
        return nullcontext()

    replay_session = cleanup = capture_session

    def capture_one(self, shape_key, forward_fn, capture_inputs=None, post_warmup_hook=None):
        forward_fn()
        self._graphs[shape_key] = forward_fn, forward_context.get_forward_context()

    def can_run(self, forward_batch, shape_key):
        return shape_key in self._graphs

    def replay(self, shape_key, static_forward_batch, **options):
        function, context = self._graphs[shape_key]
        note("replay", type(self._runner).__name__, self._runner.bs - self._runner.raw_bs)
        with forward_context.forward_context(context):
            return function()


class Breakable(Repeating, BaseBreakableGraphBackend):
    """A prefill's graph breaks at each attention layer, which then reads the step's own batch."""

    def capture_session(self, stream=None):
        return enable_breakable_cuda_graph()

    replay_session = capture_session

    def capture_one(self, shape_key, forward_fn, capture_inputs=None, post_warmup_hook=None):
        self._graphs[shape_key] = forward_fn()

    def replay(self, shape_key, static_forward_batch, **options):
        body, batch = self._runner.layer_model, static_forward_batch
        note("prefill replay", shape_key.size - self._runner.raw_num_tokens)
        return type(body).forward(body, batch.input_ids, batch.positions, batch)  # The runner has hidden the method.


def enable(monkeypatch, for_prefill=False):
    """Returns the engine's options for one graph of four requests, so that smaller batches are padded."""
    monkeypatch.setattr(prefill, "resolve_prefill_backend", Breakable)
    for module in (decode, draft, draft_extend):
        monkeypatch.setattr(module, "resolve_decode_backend", Repeating)
    for module in (decode, prefill):
        monkeypatch.setattr(module, "graph_capture", lambda stream: nullcontext(SimpleNamespace(stream=None)))
        monkeypatch.setattr(module, "get_or_create_global_graph_capture_stream", lambda: None)
    monkeypatch.setattr(prefill, "is_cuda", lambda: True)  # Elsewhere, MLA with a cached prefix gets no graph.
    monkeypatch.setattr(ForwardMode, "is_cpu_graph", ForwardMode.is_cuda_graph)
    start_target = ModelRunner.init_cuda_graphs

    def capture_target(runner, capture_decode_cuda_graph=True):
        start_target(runner, capture_decode_cuda_graph)
        if for_prefill:
            with mock.patch.object(cuda_graph_setup, "getattr", _without_device, create=True):
                runner.init_prefill_cuda_graph()
        if capture_decode_cuda_graph:
            runner.decode_cuda_graph_runner = decode.DecodeCudaGraphRunner(runner)

    def capture_drafter(drafter):
        assert isinstance(drafter.draft_extend_attn_backend, worker.FlashInferAttnBackend)  # SGLang's own condition
        drafter.cuda_graph_runner = draft.EAGLEDraftCudaGraphRunner(drafter)
        drafter.cuda_graph_runner_for_draft_extend = draft_extend.EAGLEDraftExtendCudaGraphRunner(drafter)

    monkeypatch.setattr(ModelRunner, "init_cuda_graphs", capture_target)
    monkeypatch.setattr(worker.EagleDraftWorker, "_capture_cuda_graphs", capture_drafter)
    prefills = {"cuda_graph_backend_prefill": "breakable", "cuda_graph_bs_prefill": [24]}
    return {"cuda_graph_bs_decode": [4]} | (prefills if for_prefill else {})


def _without_device(owner, name, *default):
    """SGLang captures no prefill for a runner whose device is the CPU."""
    return None if name == "device" else getattr(owner, name, *default)
