import os
import tempfile

import pytest

# Set before any library that would otherwise look for a cloud is imported.
os.environ.update(NO_GCE_CHECK="true", HF_HUB_DISABLE_TELEMETRY="1", GCSFS_NO_TELEMETRY="1")
os.environ["EPATH_USE_TF"] = "0"
os.environ.update({f"GCE_METADATA_{name}": "127.0.0.1:9" for name in ("HOST", "ROOT", "IP")})
_CACHE = tempfile.TemporaryDirectory()
os.environ["JAX_COMPILATION_CACHE_DIR"] = _CACHE.name
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

import jax  # noqa: E402

import ernie_jax  # noqa: E402
from tests import texts  # noqa: E402

# For this process only: commands run as subprocesses get one device.
jax.config.update("jax_num_cpu_devices", 8)
# Its models are so small that compiling them takes longer than running them.
jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def one_device(monkeypatch):
    """For tests that are not about the mesh: eight simulated devices take several times as long."""
    first = jax.devices()[:1]
    monkeypatch.setattr(jax, "devices", lambda *_: first)
    monkeypatch.setattr(jax, "device_count", lambda *_: 1)


@pytest.fixture(scope="session")
def documents():
    return texts.english(120) + texts.chinese(60)


@pytest.fixture(scope="session")
def text_file(documents, tmp_path_factory):
    return texts.write_json_lines(tmp_path_factory.mktemp("text") / "text.jsonl", documents)


@pytest.fixture(scope="session")
def corpus(text_file, tmp_path_factory):
    """English and Chinese, in several shards."""
    out = tmp_path_factory.mktemp("corpus")
    return texts.prepare(text_file, out, shard_bytes=60_000, held_out_share=0.1)


@pytest.fixture(scope="session")
def cased_corpus(text_file, tmp_path_factory):
    return ernie_jax.prepare(text_file, tmp_path_factory.mktemp("cased"), cased=True, quiet=True)


@pytest.fixture(scope="session")
def many_shards(corpus, text_file, tmp_path_factory):
    out, fine = tmp_path_factory.mktemp("many"), {"CorpusSettings.shard_bytes": 15_000}
    return ernie_jax.prepare(text_file, out, tokenizer=corpus.folder, workers=1, gin_bindings=fine)


@pytest.fixture(scope="session")
def reference(corpus, tmp_path_factory):
    """The brief run, undisturbed, in one process."""
    run, bindings = tmp_path_factory.mktemp("reference"), texts.BRIEF | {"PROFILE_STEPS": (4, 5)}
    ernie_jax.pretrain(corpus, run, gin_bindings=bindings, quiet=True)
    return run


@pytest.fixture(scope="session")
def modern(corpus, tmp_path_factory):
    """The brief run, of the modern block."""
    run = tmp_path_factory.mktemp("modern")
    ernie_jax.pretrain(corpus, run, gin_bindings=texts.MODERN, quiet=True)
    return run


@pytest.fixture(scope="session")
def detecting(corpus, tmp_path_factory):
    """A brief run of replaced-token detection."""
    run, bindings = tmp_path_factory.mktemp("detecting"), dict(texts.BRIEF)
    bindings |= texts.DETECTING | {"TRAIN_STEPS": 200, "LEARNING_RATE": 0.003}
    ernie_jax.pretrain(corpus, run, gin_bindings=bindings, quiet=True)
    return run
