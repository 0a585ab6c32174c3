"""The groups of kernels that flags, models and ONNX files select."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from xqajit.errors import SpecError
from xqajit.jit.manifest.groups import EVERY_ROW_TILE, Group, KernelGroup, blaming, require_known
from xqajit.jit.spec import Spec
from xqajit.models import Model, read_model
from xqajit.models.features import FEATURES, combinations
from xqajit.selection.launched import INTEGRATIONS, choices_of, launched_by

MODEL_CHOICES = ("tp", "dcp", "dtype", "kv_dtype", "page_size", "beam_width", "rope_style", "max_q_len", "for")


@dataclass(frozen=True)
class FeatureGroup(Group):
    """A group whose kernels are also wanted with every combination of some optional features."""

    features: Sequence[str] = dataclasses.field(default=(), kw_only=True)

    def size(self) -> int:
        return super().size() * 2 ** len(FEATURES.keys() & self.features)


@dataclass(frozen=True)
class FlagGroup(FeatureGroup, KernelGroup):
    """One op's kernels, as a command's flags select them."""

    def _check_names(self, names: list[str]) -> None:
        super()._check_names(names)
        features = [feature for feature, change in FEATURES.items() if set(change) <= set(names)]
        require_known(self.features, features, f"feature of the op {self.op}")

    def _variants(self, spec: Spec) -> Iterable[Any]:
        return combinations(spec, [[FEATURES[name]] for name in self.features])


@dataclass(frozen=True)
class ModelGroup(FeatureGroup):
    """All that serving a model needs, or exactly what the integration that "for" names launches."""

    source: str

    @cached_property
    def model(self) -> Model:
        with blaming(self.where):
            return read_model(self.source)

    def specs(self) -> Iterator[Spec]:
        if all(layer.kind == "external" and not layer.recurrence for layer in self.model.layers):
            raise SpecError("none of the model's layers has attention, so it needs no kernel")
        for values in self.settings():
            model = dataclasses.replace(self.model, kv_dtype=None) if "kv_dtype" in values else self.model
            values |= {name: None for name in ("kv_dtype", "page_size") if values.get(name) == "none"}
            if values.get("max_q_len") == EVERY_ROW_TILE:
                del values["max_q_len"]
            if self.features:
                values["features"] = self.features
            if "for" not in values:
                if "dcp" in values:
                    raise SpecError("dcp is a server's decode context parallelism, so it needs --for vllm")
                yield from model.specs(**values)
                continue
            name = values.pop("for")
            require_known([name], INTEGRATIONS, "integration")
            require_known(values, choices_of(name), f"choice for {name}")
            yield from launched_by(name)(model, **values)


@dataclass(frozen=True)
class OnnxGroup(Group):
    """What the graph's attention nodes need."""

    path: str

    def specs(self) -> list[Spec]:
        try:
            from xqajit.integrations.onnx import specs
        except ImportError as error:
            raise SpecError(f"reading it needs the extra onnx, as in pip install '.[onnx]': {error}") from None
        if found := specs(os.path.expanduser(self.path)):
            return found
        raise SpecError("the graph has no attention that xqajit can run")
