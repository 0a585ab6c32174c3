"""No module depends on itself through others, openly or by a trick."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PATHS = [path.relative_to(ROOT) for path in ROOT.glob("xqajit/**/*.py")]
MODULES = {".".join(path.with_suffix("").parts).removesuffix(".__init__"): path for path in PATHS}
TREES = {name: ast.parse((ROOT / path).read_text()) for name, path in MODULES.items()}


def nodes_that_run(node):
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from nodes_that_run(child)


def imports(name):
    """Each name that the module binds by an import, inside functions too, with the module that it comes from."""
    for node in nodes_that_run(TREES[name]):
        if isinstance(node, ast.Import):
            yield from ((alias.asname or alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = MODULES[name].parts[: -node.level] if node.level else ()
            source = ".".join([*package, *filter(None, [node.module])])
            for alias in node.names:
                whole = f"{source}.{alias.name}"
                yield alias.asname or alias.name, whole if whole in MODULES else source


def test_the_imports_have_no_circle():
    graph = {name: {source for _, source in imports(name)} & MODULES.keys() - {name} for name in MODULES}
    for name in graph:  # An adapter, which is imported on first use, may use the package's public names.
        if name.startswith("xqajit.integrations."):
            graph[name].discard("xqajit")
    assert len([*graphlib.TopologicalSorter(graph).static_order()]) == len(MODULES) > 100


def test_no_module_plants_its_code_in_one_that_it_imports():
    """The lower module would then depend on the higher one, with no import to show it."""
    planted = []
    for name, tree in TREES.items():
        ours = {bound for bound, source in imports(name) if source in MODULES}
        planted += [
            f"{name}: {ast.unparse(node)}"
            for node in ast.walk(tree)
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) in ours
        ]
    assert not planted


def test_what_servers_share_imports_no_server():
    shared = [name for name in MODULES if name.startswith("xqajit.integrations.serving")]
    assert shared and not [source for name in shared for _, source in imports(name) if re.search("vllm|sglang", source)]


def test_a_servers_kernels_are_listed_without_torch():
    modules = "xqajit.integrations.vllm.kernels, xqajit.integrations.sglang.kernels"
    program = f"import sys, {modules}; assert not {{'torch', 'vllm', 'sglang'}} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], check=True)
