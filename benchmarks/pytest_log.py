"""The GPU check's verdict on the tests' outcomes. A test that did not run fails it, unless that was expected."""

import json
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

# No test of a kernel needs these. A machine may lack them, or have them too old.
_OPTIONAL_PACKAGES = {
    *("aiohttp", "boto3", "build", "hypothesis", "matplotlib", "moto"),
    *("onnx", "onnx_ir", "onnx_shape_inference", "onnxscript", "s3fs", "tensor_layouts", "transformers"),
}
_LACKING = re.compile(r"(?:No module named|cannot import name '\w+' from|could not import) '(\w+)")


def summarise(outcomes: Path, ran: dict[str, Any], expected_skips: Collection[str]) -> dict[str, Any]:
    """`outcomes` is the file that `pytest_plugin` wrote, and `ran` has the status and the log of the process."""
    last: dict[str, str] = {}
    failed: dict[str, str] = {}
    lacking, unexpected = {}, []
    for line in _whole_lines(outcomes):
        test, outcome, text = line["test"], line["outcome"], line["text"]
        if (outcome == "skipped" or line["phase"] == "collect") and (package := _optional_package(text)):
            lacking[test] = package
            continue
        last[test] = "failed" if test in failed else outcome
        if outcome == "failed":  # a test that faults is reported again when its worker ends
            failed[test] = f"{failed.get(test, '')}\n{text}".strip()
        elif outcome == "skipped" and not any(expected in text for expected in expected_skips):
            unexpected.append(f"{test}: {text}")
    status = ran["status"]
    if status == "failed" and lacking and not failed and _ran_to_its_end(ran["log"]):
        status = "passed"
    return {
        "status": "failed" if status == "passed" and unexpected else status,
        "counts": dict(Counter(outcome.upper() for outcome in last.values())),
        "failed": list(failed),
        "tracebacks": failed,
        "unexpected skips": unexpected,
        "files that lack a package": lacking,
    }


def _whole_lines(path: Path) -> list[dict[str, str]]:
    """pytest may have been ended in the middle of a line, or before its first."""
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n")[:-1]] if path.exists() else []


def _ran_to_its_end(log: str) -> bool:
    return "INTERNALERROR" not in log and bool(re.search(r"\d+ passed.* in \d", log))


def _optional_package(text: str) -> str | None:
    found = _LACKING.search(text)
    return found[1] if found and found[1] in _OPTIONAL_PACKAGES else None
