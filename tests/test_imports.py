"""Dependency rules between packages, and package layout."""

import ast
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
