"""The XQAJIT_* environment variables."""

import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from xqajit.errors import InputError

MIB = 2**20
_DEFAULT_CACHE_MIB = 4096
_HOMELESS_CACHE_DIR = "/.cache"  # containers give a user without a home "/"
_SWITCH = dict.fromkeys(["1", "true", "yes", "on"], True) | dict.fromkeys(["", "0", "false", "no", "off"], False)


def cache_dir(given: str | os.PathLike[str] | None) -> Path:
    if given is None:
        given = os.environ.get("XQAJIT_CACHE_DIR") or _user_cache_dir("xqajit")
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise InputError(f"cache_dir={given!r} must be a folder's path")
    if "://" in os.fspath(given):
        raise InputError("cache_dir must be a local folder; a URL can be a bundle, as in bundles=[URL] or --export URL")
    # diskcache expands variables in the path that it is given, so we must arrive at the same folder.
    return Path(os.path.expandvars(os.path.expanduser(given))).absolute()


def template_code_dir() -> Path:
    """Returns the folder for compiled templates.

    It lies beside the default `cache_dir`, so that whoever copies or mounts that does not get this too.
    """
    return Path(_user_cache_dir("xqajit-templates"))


def cache_bytes() -> int:
    text = os.environ.get("XQAJIT_CACHE_MIB", "").strip() or str(_DEFAULT_CACHE_MIB)
    if not text.isdecimal() or not 1 <= int(text) <= 2**40:
        raise InputError(f"XQAJIT_CACHE_MIB={text!r} must be a whole number of mebibytes, 1 or more")
    return int(text) * MIB


def bundles() -> list[str]:
    return [location for part in os.environ.get("XQAJIT_BUNDLES", "").split(",") if (location := part.strip())]


def tuned_path(given: str | os.PathLike[str] | None) -> str | os.PathLike[str] | None:
    if given is None:
        return os.environ.get("XQAJIT_TUNED") or None
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise InputError(f"tuned={given!r} must be the path of a manifest, such as `xqajit tune` writes")
    return given


def compiling_forbidden() -> bool:
    text = os.environ.get("XQAJIT_NO_COMPILE", "")
    if (forbidden := _SWITCH.get(text.strip().lower())) is None:
        raise InputError(f"XQAJIT_NO_COMPILE={text!r} must be 1 or 0")
    return forbidden


def _user_cache_dir(name: str) -> str:
    with suppress(RuntimeError):  # some releases raise where there is no home, and some leave the "~"
        if os.path.isabs(folder := platformdirs.user_cache_dir(name)):
            return folder
    return os.path.join(_HOMELESS_CACHE_DIR, name)
