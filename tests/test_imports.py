"""Dependency rules between packages, and package layout."""

import ast
import collections
import graphlib
import pathlib
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[1]
ORACLES = {"sklearn", "statsmodels", "torch", "torch_geometric", "traffic"}
FORBIDDEN = {
    "hgrl_jax": {"pandas", "absl", "data_tools", "experiments"},
    "data_tools": {"jax", "flax", "experiments"},
    "experiments": set(),
}


def iter_imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


@pytest.mark.parametrize("package", FORBIDDEN)
def test_package_has_no_forbidden_import(package):
    paths = [p for p in (ROOT / package).rglob("*.py") if "benchmarks" not in p.parts]
    assert len(paths) > 10
    forbidden = FORBIDDEN[package] | ORACLES | {"pickle", "tests"}
    assert {str(p): names for p in paths if (names := forbidden & {*iter_imports(p)})} == {}


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import data_tools.pipeline, data_tools.simulate", "jax"),
        ("import experiments.run, experiments.sweep, experiments.rate", "jax pandas"),
        ("from hgrl_jax import conflict_graph, look_ahead_graph", "flax pandas"),
    ],
)
def test_import_does_not_load_slow_dependencies(code, absent):
    check = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", check], cwd=ROOT, text=True)
    assert not set(absent.split()) & set(loaded.split())


def test_every_source_and_template_is_inside_a_package():
    files = [
        path
        for package in ("hgrl_jax", "data_tools", "experiments")
        for path in (ROOT / package).rglob("*")
        if path.suffix in (".py", ".html", ".css", ".js")
    ]
    assert len(files) > 100
    assert [path for path in files if not path.with_name("__init__.py").exists()] == []


@pytest.mark.parametrize("package", FORBIDDEN)
def test_package_has_at_most_14_top_level_modules(package):
    assert len(list((ROOT / package).glob("[!_]*.py"))) <= 14


def iter_imported_modules(path, modules):
    """Yields the members of `modules` that `path` imports, in function bodies too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from modules & {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield from modules & {submodule if submodule in modules else node.module}


def build_import_graph():
    """Returns the project modules that each project module imports, by dotted name."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path
        for package in FORBIDDEN
        for path in (ROOT / package).rglob("*.py")
    }
    names = {name.removesuffix(".__init__"): name for name in paths}
    return {
        name: {names[module] for module in iter_imported_modules(path, set(names))}
        for name, path in paths.items()
    }


@pytest.mark.parametrize("depth", [None, 2, 3], ids=["files", "sub-packages", "nested"])
def test_imports_have_no_cycle(depth):
    graph = collections.defaultdict(set)
    for module, imports in build_import_graph().items():
        source, *targets = (".".join(name.split(".")[:depth]) for name in (module, *imports))
        graph[source] |= set(targets) - {source}
    assert sum(map(len, graph.values())) > 100
    # Raises CycleError, which lists the modules of one cycle.
    graphlib.TopologicalSorter(graph).prepare()
