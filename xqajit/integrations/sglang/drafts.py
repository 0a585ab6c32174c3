"""The backends of a drafter that is a model, such as EAGLE's."""

from copy import copy
from functools import cache
from typing import Any

from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.layers.attention.flashinfer_backend import FlashInferAttnBackend
from sglang.srt.speculative.draft_utils import DraftBackendFactory
from sglang.srt.speculative.eagle_utils import per_step_draft_out_cache_loc

from xqajit.integrations.sglang import NAME
from xqajit.integrations.sglang.backend import XqajitBackend, evenly, longest_of
from xqajit.integrations.sglang.step import Step
from xqajit.integrations.sglang.tables import PageTables


@FlashInferAttnBackend.register  # SGLang captures this pass only for instances of some of its own backends.
class DraftExtend(XqajitBackend):
    """The drafter's pass over the tokens that the target has just verified."""


class DraftSteps(AttentionBackend):
    """The drafter's decodes. Each branch of a request is a sequence, and each step has a backend."""

    needs_cpu_seq_lens = False

    def __init__(self, runner: Any, branches: int, steps: int) -> None:
        self.runner_ids, self._tables = runner.runner_ids, PageTables(runner)
        self._branches, self._steps, first = branches, steps, XqajitBackend(runner, branches)
        self.attn_backends = self.attn_backend_list = [copy(first) for _ in range(steps - 1)]

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        """A graph's own memory holds its steps."""

    def init_forward_metadata(self, forward_batch: Any) -> None:
        if not forward_batch.forward_mode.is_idle():
            self._begin(forward_batch, longest_of(forward_batch))

    def init_forward_metadata_in_graph(self, forward_batch: Any) -> None:
        self._begin(forward_batch, None)

    def _begin(self, batch: Any, longest: int | None) -> None:
        rows, lens, branches, steps = batch.req_pool_indices, batch.seq_lens.int(), self._branches, self._steps
        if branches == 1:
            tables = self._tables.of_requests(rows, lens + (steps - 1), longest and longest + steps)
        else:
            tables = self._tables.of_branches(rows, lens, longest, branches, steps)
        lens = lens.repeat_interleave(branches)
        offsets, slots = evenly(lens, 1), self._tables.window_slots(batch.out_cache_loc)
        if slots is not None:
            slots = per_step_draft_out_cache_loc(slots, len(rows), branches, steps)
        prefixes = self.attn_backends[0].find_prefixes(lens + 1, tables, offsets)  # They stay true as branches grow.
        for index, backend in enumerate(self.attn_backends):
            own_slots = None if slots is None else slots[index]
            backend.forward_metadata = Step(lens + (index + 1), offsets, 1, *tables, own_slots, prefixes=prefixes)


@cache
def offer_to_drafters() -> None:
    """SGLang has no registry of a drafter's backends, and passes its tables to a private method."""
    create = DraftBackendFactory._create_backend

    def with_ours(factory: Any, phase: str, makers: dict[str, Any], error: str, stamps_children: bool = False) -> Any:
        def make() -> tuple[str, Any]:
            runner = factory.draft_model_runner
            if stamps_children:
                return NAME, DraftSteps(runner, factory.topk, factory.speculative_num_steps)
            return NAME, DraftExtend(runner)

        return create(factory, phase, makers | {NAME: make}, error, stamps_children)

    DraftBackendFactory._create_backend = with_ours
