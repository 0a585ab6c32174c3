"""A command line's selection. What would have no effect is refused."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from xqajit.errors import SpecError
from xqajit.jit.manifest.groups import Axes, Group, expand
from xqajit.jit.spec import Spec
from xqajit.models import Model
from xqajit.selection.groups import MODEL_CHOICES, FlagGroup, ModelGroup, OnnxGroup
from xqajit.selection.manifest import manifest_groups

# The spec fields that have a flag of their own. Any other is reached by --set.
FLAGGED_FIELDS = ("head_size", "num_q_heads", "num_kv_heads", *MODEL_CHOICES)


@dataclass(frozen=True)
class Request:
    sources: Sequence[str] = ()
    axes: Axes = field(default_factory=dict)
    features: Sequence[str] = ()
    op: str | None = None

    def specs(self, arch_count: int = 1) -> list[Spec]:
        return expand(self._groups, arch_count)

    def models(self) -> dict[str, Model]:
        """Returns the selected models by their sources, those in manifests too."""
        return {group.source: group.model for group in self._groups if isinstance(group, ModelGroup)}

    @cached_property
    def _groups(self) -> list[Group]:
        return self._from_sources() if self.sources else [self._from_flags()]

    def _from_flags(self) -> Group:
        if not self.axes and not self.op:
            raise SpecError("give a model, a manifest, an ONNX file, or --head-size, --num-q-heads and --num-kv-heads")
        for name in self.axes.keys() & {"tp", "dcp"}:
            raise SpecError(f"--{name} divides a model between ranks; without a model, give one rank's head counts")
        if "for" in self.axes:
            raise SpecError("--for lists what an integration launches for a model, so it needs one")
        return FlagGroup("", self.axes, self.op or "decode", features=self.features)

    def _from_sources(self) -> list[Group]:
        if shapes := [flag_of(name) for name in self.axes if name not in MODEL_CHOICES] + ["--op"] * bool(self.op):
            raise SpecError(f"{', '.join(shapes)} cannot be used with {self.sources[0]}, which gives its own kernels")
        suffixes = [Path(source).suffix.lower() for source in self.sources]
        choices = [*map(flag_of, self.axes), *["--feature"] * bool(self.features)]
        if choices and set(suffixes) <= {".toml", ".onnx"}:
            raise SpecError(
                f"{', '.join(choices)} would have no effect: manifests and ONNX files make their own choices"
            )
        groups: list[Group] = []
        for source, suffix in zip(self.sources, suffixes, strict=True):
            if suffix == ".toml":
                groups += manifest_groups(source)
            elif suffix == ".onnx":
                groups.append(OnnxGroup(source, {}, source))
            else:
                groups.append(ModelGroup(source, self.axes, source, features=self.features))
        return groups


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-") if name in FLAGGED_FIELDS else f"--set {name}"


def flags_for(spec: Spec) -> list[str]:
    """Returns the words that select this spec alone."""
    words = [] if spec.op == "decode" else ["--op", spec.op]
    for name, value in spec.chosen_fields().items():
        text = str(value).lower()
        words += [flag_of(name), text] if name in FLAGGED_FIELDS else ["--set", f"{name}={text}"]
    return words
