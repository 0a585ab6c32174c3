"""Finds a model's config and the files beside it, and parses them. Only JSON is read, so no remote code can run."""

import copy
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from xqajit.errors import SpecError
from xqajit.limits import MOST_LEVELS, MOST_VALUES, require_bounded

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_FILE_SUFFIXES = (".json", ".toml", ".onnx", ".gguf", ".safetensors")
_MOST_BYTES = 16 << 20

logger = logging.getLogger("xqajit")


class MissingFile(SpecError, FileNotFoundError):
    """A model's config is not where the caller said."""


def hf_module(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise SpecError(
            f"reading a model needs {name} ({error}); install the extra hf, as in pip install '.[hf]'"
        ) from error


def load(source: Any, beside: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Returns the config's keys, in a dict that the caller may change, and then those of the files `beside` it that
    exist.
    """
    if hasattr(source, "to_dict"):
        source = source.to_dict()
    if isinstance(source, Mapping):
        return [copy.deepcopy(dict(_bounded(source, "the config")))]
    if not isinstance(source, str | os.PathLike) or source == "":
        raise SpecError(f"source={source!r} must be a config.json, its folder, a hub name or a dict")
    on_hub = isinstance(source, str) and is_hub_name(source, Path())
    try:
        return [_parse(path) for path in (_download(str(source), beside) if on_hub else _locate(source, beside))]
    except MissingFile:
        raise
    except OSError as error:
        raise SpecError(f"cannot read {error.filename or source}: {error.strerror}") from error


def is_hub_name(name: str, folder: Path) -> bool:
    """Tells whether it has that form, and neither names nor points into something in `folder`."""
    if not _HUB_NAME.fullmatch(name) or name.lower().endswith(_FILE_SUFFIXES):
        return False
    return not os.path.lexists(folder / name.partition("/")[0])


def _locate(source: str | os.PathLike[str], beside: Sequence[str]) -> Iterator[Path]:
    path = Path(os.path.expanduser(source))
    if path.is_dir():
        path /= "config.json"
    if not path.exists():
        raise MissingFile(f"no such file: {path}")
    yield path
    yield from filter(os.path.lexists, map(path.with_name, beside))


def _download(name: str, beside: Sequence[str]) -> Iterator[Path]:
    hub = hf_module("huggingface_hub")
    try:
        yield Path(hub.hf_hub_download(name, "config.json"))
    except Exception as error:  # the hub's client raises its own types and its HTTP library's
        cause = " ".join(str(error).split())
        raise MissingFile(f"no such file or folder: {name}. As a name on the Hugging Face hub: {cause}") from error
    for file in beside:
        try:
            yield Path(hub.hf_hub_download(name, file))
        except Exception as error:
            if not _is_absent(error) and not hub.is_offline_mode():  # offline, the local copy is all that there is
                logger.warning("the hub did not say whether %s has a %s, which may declare a cache type", name, file)


def _is_absent(error: Exception) -> bool:
    """The client reports a mirror's bare 404 as it does a lost connection."""
    errors = hf_module("huggingface_hub.errors")
    if isinstance(error, errors.LocalEntryNotFoundError):
        return isinstance(error.__cause__, errors.HfHubHTTPError) and error.__cause__.response.status_code == 404
    return isinstance(error, errors.EntryNotFoundError)


def _parse(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise SpecError(f"{path} is over {_MOST_BYTES >> 20} MiB, so it is no config; pass the model's config.json")
    if sum(map(content.count, b",[{")) > MOST_VALUES:  # parsed, each takes up to 30 times its text
        raise SpecError(f"{path} has more than {MOST_VALUES:,} values")
    try:
        config = json.loads(content)  # from bytes it takes UTF-8, -16 and -32, with or without a byte-order mark
    except RecursionError:
        raise SpecError(f"{path} is nested more than {MOST_LEVELS} levels deep") from None
    except ValueError as error:
        raise SpecError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(config, dict):
        raise SpecError(f"{path} must hold a JSON object, not a {type(config).__name__}")
    return _bounded(config, str(path))


def _bounded(config: Any, name: str) -> Any:
    try:
        require_bounded(config, any_floats=True)  # some files spell infinity as 1e308
    except SpecError as error:
        raise SpecError(f"{name} is beyond xqajit's limits: {error}") from None
    return config
