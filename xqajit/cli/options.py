"""The options that commands share, and the selection that they make."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from xqajit.errors import SpecError
from xqajit.jit import nvrtc
from xqajit.jit.arch import Arch
from xqajit.jit.op import kernels_of
from xqajit.jit.spec import Spec
from xqajit.jit.tuned import TunedPlans
from xqajit.models import FEATURES
from xqajit.runtime.devices import present_archs
from xqajit.selection import Request
from xqajit.selection.launched import INTEGRATIONS
from xqajit.selection.request import flag_of

_AXES = {
    "head_size": "Head sizes, such as 64,128.",
    "num_q_heads": "Query heads of one rank.",
    "num_kv_heads": "KV heads of one rank.",
    "dtype": "Types of q: bf16, fp16.  [default: the model's, or bf16]",
    "kv_dtype": "Cache types: bf16, fp16, fp8, e5m2, int8, nvfp4, fp8_ds_mla.  [default: q's, and a model's own]",
    "page_size": "Tokens in a page; none is a contiguous cache.  [default: 16]",
    "beam_width": "Beams of a request.  [default: 1]",
    "rope_style": "RoPE inside the attention kernel: none, neox, gptj.",
    "max_q_len": "Query tokens of a sequence; all is every row tile.  [default: all for a model, else 1]",
    "tp": "Tensor-parallel ranks that share a model's heads.  [default: 1]",
    "dcp": "With --for vllm, those of the ranks that divide each sequence's cache.  [default: 1]",
    "for": f"Exactly what an integration launches for the model: {', '.join(INTEGRATIONS)}.",
}

cache_dir = click.option(
    "--cache-dir", metavar="DIR", help="The disk cache.  [default: $XQAJIT_CACHE_DIR, or the user's cache folder]"
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON list, and nothing else.")
jobs = click.option(
    "--jobs",
    type=click.IntRange(1, 1024),
    default=lambda: len(os.sched_getaffinity(0)),
    help="Kernels in work at a time.  [default: one for each core]",
)


def selection(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the arguments that `select` takes. A repeated flag adds to its list."""

    def listed(flag: str, text: str) -> Any:
        return click.option(flag, multiple=True, metavar="LIST", help=text)

    parameters = [
        click.argument("sources", nargs=-1, metavar="[MODEL | MANIFEST.toml | FILE.onnx]..."),
        *(listed(flag_of(name), text) for name, text in _AXES.items()),
        listed("--feature", f"Adds variants: {', '.join(FEATURES)}."),
        click.option("--op", multiple=True, metavar="NAME", help="The op that flags describe.  [default: decode]"),
        click.option("--set", "fields", multiple=True, metavar="FIELD=LIST", help="Any other field of the op's spec."),
        listed("--arch", "Such as sm_80,sm_90a.  [default: the GPUs present]"),
    ]
    for parameter in reversed(parameters):
        command = parameter(command)
    return command


def select(
    choices: dict[str, Any], arch_without_gpu: str | None, companions: bool = True, request: Request | None = None
) -> list[tuple[Spec, Arch]]:
    """Returns the selected kernels with the plans of XQAJIT_TUNED applied.

    A companion that differs counts as one more kernel.
    """
    plans, kernels = TunedPlans(), []
    for spec, arch in as_given(choices, arch_without_gpu, request):
        kernels.append((own := plans.apply(spec, arch), arch))
        callers = [spec] if plans and companions else []
        if companions and choices["sources"] and list(spec.tuning()) == ["family"]:  # it may be a tuned file's entry
            callers.append(replace(spec, family="auto"))  # type: ignore[call-arg]
        for other in (each for caller in callers for each in kernels_of(caller, arch)[1:]):
            if (tuned := plans.apply(other, arch)) not in kernels_of(own, arch):
                kernels.append((tuned, arch))
    return list(dict.fromkeys(kernels))


def as_given(
    choices: dict[str, Any], arch_without_gpu: str | None, request: Request | None = None
) -> list[tuple[Spec, Arch]]:
    """Returns the selected kernels without tuned plans.

    A caller that already has the `request` of `choices` may pass it.
    """
    request = request or request_of(choices)
    archs = _archs(_words("--arch", choices["arch"]), arch_without_gpu)
    return [(spec, arch) for spec in request.specs(len(archs)) for arch in archs]


def request_of(choices: dict[str, Any]) -> Request:
    texts = {name: list(choices[name]) for name in _AXES if choices[name]}
    for assignment in choices["fields"]:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise SpecError(f"--set {assignment} must be FIELD=LIST, such as stages=2,4")
        texts.setdefault(name.replace("-", "_"), []).append(text)
    if len(choices["op"]) > 1:
        raise SpecError("--op can be given once; a manifest can list several ops")
    return Request(
        sources=choices["sources"],
        axes={name: [_value(word) for word in _words(flag_of(name), given)] for name, given in texts.items()},
        features=[word.replace("-", "_") for word in _words("--feature", choices["feature"])],
        op=choices["op"][0] if choices["op"] else None,
    )


def output_file(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Checks an output path before the work starts, so that no work is lost to a mistyped folder."""
    path = path and Path(os.path.expanduser(path))
    if path and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise click.BadParameter(f"{path.parent} is not a folder that can be written")
    return path


def _archs(names: list[str], without_gpu: str | None) -> list[Arch]:
    names = names or present_archs() or ([without_gpu] if without_gpu else [])
    if not names:
        raise SpecError("this machine has no GPU, so name the ones that will serve, as in --arch sm_80,sm_90a")
    archs = list(dict.fromkeys(map(Arch.parse, names)))
    for arch in archs:
        nvrtc.require_support(arch)
    return archs


def _words(flag: str, texts: Iterable[str]) -> list[str]:
    words = [word.strip() for text in texts for word in text.split(",")]
    if "" in words:
        raise SpecError(f"{flag} has an empty value; write a list with commas and no spaces, as in 64,128")
    return list(dict.fromkeys(words))


def _value(word: str) -> int | bool | str:
    """Parses a flag's value, and leaves checking it to the spec."""
    if re.fullmatch(r"-?[0-9]{1,18}", word):
        return int(word)
    return {"true": True, "false": False, "none": "none"}.get(word.lower(), word)  # type: ignore[return-value]
