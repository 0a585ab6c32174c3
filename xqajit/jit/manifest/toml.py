"""Reads TOML in time and memory that are bounded. tomllib alone needs a dotted key's square, and 100 bytes a digit."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from xqajit.errors import SpecError
from xqajit.limits import require_bounded

MAX_BYTES = 2**22
_MOST_VALUES, _MOST_TABLES, _MOST_KEY_PARTS, _LONGEST_WORD = 300_000, 20_000, 4, 100

# An unclosed string matches too, and nothing is given back, so one pass is enough.
_TEXT = re.compile(
    r'''"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'''
    r"""|'''(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+""",
    re.DOTALL,
)
_EXCESSES = {
    rf"(?:\.[^.=,\n]*+){{{_MOST_KEY_PARTS}}}": f"a key may have {_MOST_KEY_PARTS} dotted parts at most",
    rf"(?<![\w-])[\w-]{{{_LONGEST_WORD + 1}}}": f"a key or a number may have {_LONGEST_WORD} characters at most",
}


def read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise SpecError(f"a manifest may have {MAX_BYTES:,} bytes at most")
    text = data.decode(json.detect_encoding(data), errors="replace")
    _require_small(text)
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise SpecError("its lists or tables are nested too deeply") from None
    except ValueError as error:
        raise SpecError(f"not valid TOML: {error}") from None
    require_bounded(document)
    return document


def _require_small(text: str) -> None:
    code = _TEXT.sub(lambda found: "\n" * found[0].count("\n"), text)
    for pattern, limit in _EXCESSES.items():
        if found := re.search(pattern, code):
            line = code.count("\n", 0, found.start()) + 1
            raise SpecError(f"{limit} (at line {line})")
    if sum(map(code.count, "=,[")) > _MOST_VALUES:
        raise SpecError(f"a manifest may have {_MOST_VALUES:,} values at most")
    if sum(map(code.count, ".{")) + len(re.findall(r"^[ \t]*+\[", code, re.MULTILINE)) > _MOST_TABLES:
        raise SpecError(f"a manifest may have {_MOST_TABLES:,} tables at most")
