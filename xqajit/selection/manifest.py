"""The kernels that a manifest selects, those of its models included."""

import os

from xqajit.jit.manifest.entries import ManifestEntry, read_entries
from xqajit.jit.manifest.groups import Group, blaming, expand, require_known
from xqajit.jit.spec import Spec
from xqajit.models.source import is_hub_name
from xqajit.selection.groups import MODEL_CHOICES, ModelGroup


def read_manifest(path: str | os.PathLike[str]) -> list[Spec]:
    """Returns the specs that `xqajit warm` builds from a manifest, ready for `engine.preload`."""
    return expand(manifest_groups(path))


def manifest_groups(path: str | os.PathLike[str]) -> list[Group]:
    return [entry.kernels() if entry.kind == "kernel" else _model(entry) for entry in read_entries(path)]


def _model(entry: ManifestEntry) -> ModelGroup:
    with blaming(entry.where):
        require_known(entry.table, ("source", *MODEL_CHOICES, "features"), "key of a [[model]] entry")
        source, folder = os.path.expanduser(entry.text("source", "config.json")), entry.path.parent
        if not is_hub_name(source, folder):
            source = str((folder / source).absolute())
        features = [str(feature) for feature in entry.listed("features")]
        return ModelGroup(entry.where, entry.axes("source", "features"), source, features=features)
