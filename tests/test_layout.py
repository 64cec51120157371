"""The shape of the package: its imports, and its wheel."""

import ast
import os
import shutil
import subprocess
import sys
import zipfile
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Whole folders, or single modules.
MAY_IMPORT = {
    "io": "",
    "corpus": "io",
    "data": "corpus.store corpus.shard corpus.hashing corpus.ragged",
    "tasks": "io corpus data",
    "model": "data.schema corpus.store.vocabulary",
    "train": "io data model corpus.store corpus.hashing",
    "hub": "io corpus model data.schema",
    "adapt": "io corpus data model train",
    # Plain records and types. A test below checks that they bring no JAX with them.
    "report": "io corpus.store data train adapt.tuning adapt.windows",
    "settings": "io corpus data tasks model train adapt",
    "workflows": "io corpus data tasks model train hub adapt report settings",
    "launch": "train.planning.topology",
    "cli": "workflows launch train.planning.topology",
    "": "",  # errors.py
}


@pytest.fixture(scope="module")
def imports():
    """For each module, those of ours that it imports, within functions too."""
    package = ROOT / "ernie_jax"
    paths = [*package.glob("*.py")]
    paths += [path for folder in MAY_IMPORT if folder for path in (package / folder).rglob("*.py")]
    sources = {
        ".".join(p.relative_to(package).with_suffix("").parts).removesuffix(".__init__"): p
        for p in paths
        if p.parent != package or not p.name.startswith("__")
    }
    found = {name: set() for name in sources}
    for name, path in sources.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                top, *parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                ours = (".".join(some) for some in (parts, parts[:-1]) if top == "ernie_jax")
                found[name].update([module for module in ours if module in sources][:1])
    return found


def folder_of(module):
    return top if (top := module.partition(".")[0]) in MAY_IMPORT else ""


def within(module, packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(imports, folder):
    allowed = {folder, *MAY_IMPORT[folder].split()}
    used = set().union(*(some for name, some in imports.items() if folder_of(name) == folder))
    assert (used or not folder) and not {
        name for name in used if folder_of(name) and not within(name, allowed)
    }


def test_no_modules_import_each_other(imports):
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


@pytest.mark.parametrize(
    ("module", "unused"),
    [
        ("cli.main", "numpy jax"),
        ("workflows.prepare", "jax tensorflow"),
        ("workflows.report", "jax tensorflow"),
        ("workflows.show", "jax tensorflow"),
        ("workflows.export", "tensorflow numba flax"),
        ("workflows.pretrain", "tensorflow torch"),
    ],
)
def test_commands_import_only_what_they_use(module, unused):
    code = f"import sys, ernie_jax.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not set(unused.split()) & set(loaded)


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    def ignore(folder, names):
        outputs = ["build", "dist"] if Path(folder) == ROOT else []
        return shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", *outputs)(folder, names)

    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=ignore)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert {p.name.split("-")[0] for p in (tmp_path / "site").iterdir()} == {"ernie_jax"}
    code = (
        "from ernie_jax.settings import gin_config; import ernie_jax.workflows.pretrain;"
        "import ernie_jax.launch;"
        "print(gin_config.SHIPPED, gin_config.load(['models/tiny.gin']).run.encoder.width)"
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    out = subprocess.check_output([sys.executable, "-c", code], text=True, env=env, cwd=tmp_path)
    assert out.split() == [str(tmp_path / "site" / "ernie_jax" / "configs"), "128"]
