"""Index arrays that may be int32 or int64. One kernel reads both, through templates/common/indices.cuh."""

from typing import Any

from xqajit.runtime.view import View, array


def declarations(name: str) -> tuple[str, ...]:
    return f"const void* {name}", f"int {name}_are_64"


def checked(name: str, value: Any, count: int | str) -> View:
    return array(name, value, ("int32", "int64"), [count])


def fields(name: str, view: View | None) -> dict[str, Any]:
    return {name: view, f"{name}_are_64": view is not None and view.dtype == "int64"}
