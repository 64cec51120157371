import gc
import os
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

# Set before any library that would otherwise look for a cloud is imported.
os.environ.update(NO_GCE_CHECK="true", HF_HUB_DISABLE_TELEMETRY="1", GCSFS_NO_TELEMETRY="1")
os.environ["EPATH_USE_TF"] = "0"
os.environ.update({f"GCE_METADATA_{name}": "127.0.0.1:9" for name in ("HOST", "ROOT", "IP")})
# One folder for the whole session. The workers of xdist inherit its name.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _SESSION = tempfile.TemporaryDirectory()
    os.environ["TESTS_SHARED_FOLDER"] = _SESSION.name
_SHARED = Path(os.environ["TESTS_SHARED_FOLDER"])
# The models are so small that compiling takes longer than running, and threads only contend.
# These are variables so that subprocesses have them too.
os.environ.update(
    JAX_COMPILATION_CACHE_DIR=str(_SHARED / "xla"),
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    JAX_DISABLE_MOST_OPTIMIZATIONS="1",
    JAX_TRACEBACK_IN_LOCATIONS_LIMIT="0",
    XLA_FLAGS="--xla_cpu_use_fusion_emitters=false --xla_cpu_multi_thread_eigen=false "
    "--xla_cpu_parallel_codegen_split_count=1 --xla_llvm_disable_expensive_passes=true",
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
)
# Each full collection walks the millions of objects of JAX, TensorFlow and torch.
gc.set_threshold(100_000)

import jax  # noqa: E402

import ernie_jax  # noqa: E402
from ernie_jax.corpus.store import Corpus  # noqa: E402
from tests import devices, texts  # noqa: E402

# For this process only: commands run as subprocesses get one device.
jax.config.update("jax_num_cpu_devices", 8)
_SLOW_FILES = """
    bucket check continual finetune generation hosts kept_work learning long_rows plan prompts run
    step
""".split()


def pytest_configure(config):
    config.addinivalue_line("markers", "mesh: runs on all the devices, and not on only one")


def pytest_collection_modifyitems(items):
    """Starts the slow files first, so that the workers end together."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in _SLOW_FILES)


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A hook, unlike a fixture, also covers the fixtures of wider scope that a test sets up."""
    with devices.using(None if item.get_closest_marker("mesh") else 1):
        return (yield)


def shared(name, build):
    """Returns a folder that `build` fills once, for all the workers."""
    folder, done = _SHARED / name, _SHARED / f"{name}.done"
    with FileLock(_SHARED / f"{name}.lock"):
        if not done.exists():
            folder.mkdir(exist_ok=True)
            build(folder)
            done.touch()
    return folder


def shared_run(name, corpus, bindings, device_count=1):
    with devices.using(device_count):
        return shared(
            name, lambda out: ernie_jax.pretrain(corpus, out, gin_bindings=bindings, quiet=True)
        )


@pytest.fixture(scope="session")
def documents():
    return texts.english(120) + texts.chinese(60)


@pytest.fixture(scope="session")
def text_file(documents):
    folder = shared("text", lambda out: texts.write_json_lines(out / "text.jsonl", documents))
    return folder / "text.jsonl"


@pytest.fixture(scope="session")
def corpus(text_file):
    """English and Chinese, in several shards."""
    settings = {"shard_bytes": 60_000, "held_out_share": 0.1}
    return Corpus(shared("corpus", lambda out: texts.prepare(text_file, out, **settings)))


@pytest.fixture(scope="session")
def cased_corpus(text_file):
    return Corpus(
        shared("cased", lambda out: ernie_jax.prepare(text_file, out, cased=True, quiet=True))
    )


@pytest.fixture(scope="session")
def many_shards(corpus, text_file, tmp_path_factory):
    out, fine = tmp_path_factory.mktemp("many"), {"CorpusSettings.shard_bytes": 15_000}
    return ernie_jax.prepare(text_file, out, tokenizer=corpus.folder, workers=1, gin_bindings=fine)


@pytest.fixture(scope="session")
def reference(corpus):
    """The brief run, undisturbed, in one process with eight devices."""
    return shared_run("reference", corpus, texts.BRIEF | {"PROFILE_STEPS": (4, 5)}, 8)


@pytest.fixture(scope="session")
def modern(corpus):
    """The brief run, of the modern block."""
    return shared_run("modern", corpus, texts.MODERN | {"CHECKPOINT_EVERY": 30})


@pytest.fixture(scope="session")
def detecting(corpus):
    """A brief run of replaced-token detection."""
    bindings = texts.BRIEF | texts.DETECTING | {"TRAIN_STEPS": 200, "LEARNING_RATE": 0.003}
    return shared_run("detecting", corpus, bindings)
