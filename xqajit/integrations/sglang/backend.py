"""The backend that `--attention-backend xqajit` selects."""

from typing import Any

import torch
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.runtime_context import get_exec, get_memory, get_parallel, get_spec
from torch import Tensor

from xqajit.errors import InputError, SpecError
from xqajit.integrations.serving.calls import process_engine
from xqajit.integrations.serving.kernels import Kernels
from xqajit.integrations.serving.prefixes import FEWEST_REQUESTS, PrefixBuffer
from xqajit.integrations.sglang.images import image_layers, spans_of
from xqajit.integrations.sglang.layer import Setting
from xqajit.integrations.sglang.layers import Layers
from xqajit.integrations.sglang.step import Step, offsets_of
from xqajit.integrations.sglang.tables import PageTables, Tables
from xqajit.integrations.sglang.trees import TreeMasks


class XqajitBackend(AttentionBackend):
    """A step is made on the device from the batch's tensors alone. So a graph records that too, and needs no refill."""

    needs_cpu_seq_lens = False
    requires_eager_metadata = True  # A graph of the work before a replay would copy a mask that has been freed.
    fa3_upgrades_to_fa4 = True  # Gemma 4 would otherwise warn that its images are causal.
    forward_metadata: Any

    def __init__(self, runner: Any, branches: int = 1) -> None:
        if runner.runner_ids.is_translating or getattr(runner, "prefill_aware_swa", False):
            raise SpecError("xqajit serves neither SGLang's unified memory nor windows that keep the prompt in view")
        self.req_to_token_pool, self.token_to_kv_pool = runner.req_to_token_pool, runner.token_to_kv_pool
        self.runner_ids, self.kv_cache_dtype = runner.runner_ids, runner.kv_cache_dtype
        self._tables, engine, spec = PageTables(runner), process_engine(), get_spec()
        most = (self.req_to_token_pool.size + get_parallel().tp_size) * branches  # Ranks pad a batch to split it.

        verifies = not runner.is_draft_worker and not runner.spec_algorithm.is_none()
        is_tree = verifies and (runner.spec_algorithm.is_ngram() or spec.speculative_eagle_topk > 1)
        masks = TreeMasks(most, spec.speculative_num_draft_tokens, is_tree, runner.device) if verifies else None
        self._verify_mask, self._trees = masks and masks.offered, masks if is_tree else None

        invariant = get_exec().deterministic.enable_deterministic_inference
        has_sharers = branches > 1 or not get_memory().disable_radix_cache
        shares = has_sharers and not invariant and most >= FEWEST_REQUESTS
        self._prefixes = PrefixBuffer(engine, most, runner.page_size, runner.device) if shares else None

        config = runner.model_config
        self._image_layers = image_layers(config)
        kernels = Kernels(runner.dtype, invariant, prefixes=shares, draft_mask=is_tree)
        # SGLang's own list of models with chunks lacks Llama 4's text model.
        chunk = config.attention_chunk_size if config.hf_config.model_type.startswith("llama4") else None
        self._layers = Layers(runner, Setting(engine, kernels, runner.page_size, chunk, self._image_layers))

    def init_forward_metadata(self, forward_batch: Any) -> None:
        if forward_batch.forward_mode.is_idle():
            return
        if self._trees and forward_batch.forward_mode.is_target_verify():
            self._trees.take(forward_batch.spec_info, forward_batch.seq_lens)
        self._begin(forward_batch, longest_of(forward_batch))
        if self._image_layers and forward_batch.forward_mode.is_extend_without_speculative():
            self.forward_metadata.images = spans_of(forward_batch)

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        """A graph's own memory holds its step."""

    def init_forward_metadata_out_graph(self, forward_batch: Any, in_capture: bool = False) -> None:
        mode = forward_batch.forward_mode
        if mode.is_extend_without_speculative():
            raise SpecError("xqajit does not serve full graphs for prefill; use breakable ones, which are the default")
        if self._trees and mode.is_target_verify() and not in_capture:
            self._trees.take(forward_batch.spec_info, forward_batch.seq_lens)

    def init_forward_metadata_in_graph(self, forward_batch: Any) -> None:
        self._begin(forward_batch, None)

    def get_cuda_graph_seq_len_fill_value(self) -> int:
        return 1

    @property
    def verify_mask(self) -> Any:
        return self._verify_mask

    def update_verify_buffers_to_fill_after_draft(self, spec_info: Any, cuda_graph_bs: int | None) -> None:
        """The step was made before the drafter had finished. A graph packs the mask when it runs."""
        if self._trees and cuda_graph_bs is None and (step := self.forward_metadata):
            step.draft_mask = self._trees.packed(len(step.seq_lens))

    def _begin(self, batch: Any, longest: int | None) -> None:
        mode, lens, mask = batch.forward_mode, batch.seq_lens.int(), None
        if mode.is_decode_or_idle():
            offsets, most = evenly(lens, 1), 1
        elif mode.is_target_verify():  # These lengths lack the drafts.
            most = batch.spec_info.draft_token_num
            offsets, lens, longest = evenly(lens, most), lens + most, longest and longest + most
            mask = self._trees.packed(len(lens)) if self._trees else None
        else:
            offsets, most = offsets_of(batch.extend_seq_lens), max([1, *batch.extend_seq_lens_cpu])
            # An idle data-parallel rank makes up one request as long as another rank's batch. It may outrun a table.
            lens = lens.clamp(max=self.req_to_token_pool.row_width)
        tables = self._tables.of_requests(batch.req_pool_indices, lens, longest)
        prefixes = self.find_prefixes(lens, tables, offsets) if mask is None else None
        window_slots = self._tables.window_slots(batch.out_cache_loc)
        self.forward_metadata = Step(lens, offsets, most, *tables, window_slots, mask, prefixes)

    def find_prefixes(self, lens: Tensor, tables: Tables, offsets: Tensor) -> Tensor | None:
        return self._prefixes.fill(lens, tables[0], offsets) if self._prefixes else None

    @torch.compiler.disable  # Launches by address cannot be traced.
    def forward_extend(
        self, q: Tensor, k: Any, v: Any, layer: Any, forward_batch: Any, save_kv_cache: bool = True, **options: Any
    ) -> Any:
        attention: Any = self._layers[layer]
        stored = self.kv_layers.read(layer.layer_id)  # It waits for a layer that is on its way from the host.
        if options and not options.keys() <= attention.OPTIONS:
            options = _without_unused(options, attention.OPTIONS)
        return attention(q, k, v, forward_batch, self.forward_metadata, stored, save_kv_cache, **options)

    forward_decode = forward_extend


def longest_of(batch: Any) -> int | None:
    """With drafts, the host may not know the lengths."""
    lens = batch.seq_lens_cpu
    return int(lens.max()) if lens is not None and len(lens) else None


def evenly(lens: Tensor, count: int) -> Tensor:
    """Returns the offsets of `count` queries for each sequence."""
    return torch.arange(0, len(lens) * count + 1, count, dtype=torch.int32, device=lens.device)


def _without_unused(options: dict[str, Any], served: frozenset[str]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    if others := sorted(given.keys() - served):
        raise InputError(f"the model passes {', '.join(others)} to its attention, which xqajit does not serve")
    return given
