"""SGLang's own graph runners on the CPU. A replay repeats the captured function on the captured batch.

So the buffers, their padding and the batch's Python values are a real graph's. The addresses are not.
"""

from contextlib import nullcontext
from types import SimpleNamespace

from sglang.srt.model_executor import forward_context
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.model_executor.runner import decode_cuda_graph_runner as decode
from sglang.srt.model_executor.runner_backend.base_graph_backend import BaseGraphBackend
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


def enable(monkeypatch):
    """Returns the engine's options for one graph of four requests, so that smaller batches are padded."""
    for module in (decode, draft, draft_extend):
        monkeypatch.setattr(module, "resolve_decode_backend", Repeating)
    monkeypatch.setattr(decode, "graph_capture", lambda stream: nullcontext(SimpleNamespace(stream=None)))
    monkeypatch.setattr(decode, "get_or_create_global_graph_capture_stream", lambda: None)
    monkeypatch.setattr(ForwardMode, "is_cpu_graph", ForwardMode.is_cuda_graph)
    start_target = ModelRunner.init_cuda_graphs

    def capture_target(runner, capture_decode_cuda_graph=True):
        start_target(runner, capture_decode_cuda_graph)
        if capture_decode_cuda_graph:
            runner.decode_cuda_graph_runner = decode.DecodeCudaGraphRunner(runner)

    def capture_drafter(drafter):
        assert isinstance(drafter.draft_extend_attn_backend, worker.FlashInferAttnBackend)  # SGLang's own condition
        drafter.cuda_graph_runner = draft.EAGLEDraftCudaGraphRunner(drafter)
        drafter.cuda_graph_runner_for_draft_extend = draft_extend.EAGLEDraftExtendCudaGraphRunner(drafter)

    monkeypatch.setattr(ModelRunner, "init_cuda_graphs", capture_target)
    monkeypatch.setattr(worker.EagleDraftWorker, "_capture_cuda_graphs", capture_drafter)
    return {"cuda_graph_bs_decode": [4]}
