"""Finds a step's images. SGLang's models give them only to some of its own backends."""

import logging
from functools import cache
from itertools import accumulate
from typing import Any, Literal

from xqajit.integrations.serving.spans import Spans, runs_of, write_spans
from xqajit.models.wrappers import WITH_IMAGE_SPANS

ImageLayers = Literal["all", "windowed"] | None


def image_layers(config: Any) -> ImageLayers:
    """Says in which layers an image's tokens see each other. `config` is SGLang's ModelConfig."""
    if not config.is_multimodal:
        return None
    if config.hf_config.model_type in WITH_IMAGE_SPANS:
        return "all"
    return "windowed" if getattr(config.hf_text_config, "use_bidirectional_attention", None) == "vision" else None


def spans_of(batch: Any) -> Spans | None:
    """Each frame of a video counts as an image."""
    images = {
        request: [span for item in inputs.mm_items if item.is_image() or item.is_video() for span in item.offsets]
        for request, inputs in enumerate(batch.mm_inputs or ())
        if inputs is not None
    }
    if not images:
        return None
    counts = batch.extend_seq_lens_cpu
    lengths = [cached + count for cached, count in zip(batch.extend_prefix_lens_cpu, counts, strict=True)]
    if any(first < lengths[request] <= last for request, spans in images.items() for first, last in spans):
        _warn_of_a_cut_image()
    runs = runs_of(images, [0, *accumulate(counts)], lengths)
    return write_spans(runs, batch.extend_seq_lens.new_zeros(sum(counts)).int())


@cache
def _warn_of_a_cut_image() -> None:
    logging.getLogger(__name__).warning(
        "Chunked prefill has cut an image, whose first part then does not see the rest. "
        "--chunked-prefill-size -1 keeps images whole."
    )
