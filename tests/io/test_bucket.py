"""Corpora, runs and exports at gs:// paths, through the real clients and a server on loopback."""

import asyncio
import gzip
import json
import subprocess
import sys
import time
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.corpus.store import Corpus, shard_cache
from ernie_jax.data import stream
from ernie_jax.errors import explain
from ernie_jax.io import files, folders
from ernie_jax.tasks.catalog import task_named
from tests import cloud_storage, texts
from tests.corpus.test_prepare import contents
from tests.corpus.test_readers import read
from tests.data.test_stream import same
from tests.io.test_formats import EXPECTED, FILES, ROWS, put, save_to_disk
from tests.texts import BRIEF
from tests.train.test_hosts import Job, assert_same_course


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    server = cloud_storage.Server()
    with pytest.MonkeyPatch.context() as patch:
        for pair in cloud_storage.environment(server, tmp_path_factory.mktemp("gcloud")).items():
            patch.setenv(*pair)
        yield server
    server.shutdown()


@pytest.fixture
def server(running, corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shard_cache.shared.cache_clear()
    running.objects.clear()
    running.downloads.clear()
    running.fault = lambda method, path: None
    for name, content in contents(corpus.folder).items():
        running.put(f"corpus/{name}", content)
    return running


def fail_once(*faults):
    """Each (method, text in the path, when) spoils one request."""
    left = list(faults)

    def fault(method, path):
        found = next((f for f in left if f[0] == method and f[1] in path), None)
        return found and left.pop(left.index(found))[2]

    return fault, left


def test_prepare_reads_and_writes_a_bucket_as_it_does_a_disk(server, documents, tmp_path):
    local = tmp_path / "text"
    (local / "b #1?").mkdir(parents=True)
    (local / "model").mkdir()
    texts.write_json_lines(local / "a.jsonl", documents[:60])
    packed = gzip.compress(texts.write_json_lines(tmp_path / "b", documents[60:]).read_bytes())
    (local / "b #1?" / "é.jsonl.gz").write_bytes(packed)
    model = (f"model/{name}" for name in ("tokenizer.json", "run.json", "notes.txt"))
    for name in (".hidden.txt", "a.png", *model):
        (local / name).write_text("Not to be read.")
    for name, content in contents(local).items():
        server.put(f"text/{name}", content)
    server.fault, left = fail_once(("GET", "a.jsonl?alt=media", "before"), ("POST", "/o", "after"))

    expected = texts.prepare(local, tmp_path / "corpus", shard_bytes=60_000)
    texts.prepare("gs://bucket/text/", "gs://bucket/made", shard_bytes=60_000)
    assert server.under("made") == contents(expected.folder) and not left
    some = ernie_jax.prepare(
        "gs://bucket/text/*.jsonl", tmp_path / "some", tokenizer="gs://bucket/made"
    )
    assert sum(counts["documents"] for counts in some.counts.values()) == 60
    for source, out, message in (
        ("gs://bucket/text", "gs://bucket/made", "not empty"),
        ("gs://bucket/absent", "gs://bucket/other", "no such file"),
        ("gs://bucket/text", "gs://typo/other", "no bucket gs://typo"),
        ("gs://bucket/text", "gs://bucket/run[1]", "cannot have"),
        ("gs://bucket/text", "s3://bucket/other", "gs://BUCKET/NAME"),
    ):
        with pytest.raises(UserError, match=message):
            ernie_jax.prepare(source, out)


def test_every_format_is_read_from_a_bucket(server, tmp_path):
    for name in ("a.csv", "a.parquet", "a.arrow.gz", "a.feather", "pretty.json.gz"):
        put(tmp_path / "text" / name, FILES[name])
    put(tmp_path / "text" / "set" / "dataset_dict.json", '{"splits": ["train", "test"]}')
    for split in ("train", "test"):
        save_to_disk(tmp_path / "text" / "set" / split, ROWS)
    for name, content in contents(tmp_path / "text").items():
        server.put(f"text/{name}", content)
    assert read("gs://bucket/text") == EXPECTED * 6


def test_a_run_on_two_hosts_stops_resumes_and_exports(server, reference, tmp_path):
    run = "gs://bucket/run"
    server.fault, left = fail_once(
        ("GET", "shards/", "before"), ("POST", "/compose", "after"), ("POST", "ocdbt", "before")
    )
    job = Job("gs://bucket/corpus", run, tmp_path, hosts=2, fault="1 SIGTERM 25")
    assert job.statuses() == [143, 143], job.said()
    assert not left
    # The newest checkpoint is damaged, and a later one was never finished.
    newest = max(int(name.split("/")[0]) for name in server.under("run/checkpoints"))
    server.put(f"run/checkpoints/{newest}/parameters/manifest.ocdbt", b"damaged")
    server.put("run/checkpoints/39/parameters/manifest.ocdbt", b"half")

    ernie_jax.pretrain("gs://bucket/corpus", run, gin_bindings=BRIEF)
    stored = server.under("run")
    assert_same_course(list(map(json.loads, stored["metrics.jsonl"].splitlines())), reference)
    kept = {
        name.split("/")[0].rpartition("-")[0] or name.split("/")[0]
        for name in server.under("run/checkpoints")
    }
    assert kept == {"40", "50", "60", f"{newest}-damaged"}
    assert not [name for name in stored if name.startswith(".") or "/." in name]

    ernie_jax.export(run, "gs://bucket/model")
    assert server.under("model") == contents(ernie_jax.export(run, tmp_path / "model"))


def test_shards_are_fetched_ahead_checked_and_kept_within_the_cap(server, many_shards, monkeypatch):
    corpus = many_shards
    for name, content in contents(corpus.folder).items():
        server.put(f"corpus/{name}", content)
    monkeypatch.setattr(stream, "OPEN_SHARDS", 2)
    sizes = {info.checksum: info.path.stat().st_size for info in corpus.shards["train"]}
    monkeypatch.setenv("ERNIE_JAX_CACHE_GB", str(4.1 * max(sizes.values()) / 1e9))
    cache = files.cache_folder("shards")

    def streams():
        both = Corpus("gs://bucket/corpus"), corpus
        return [stream.Stream(task_named("capitalization"), c, 64, 0) for c in both]

    remote, local = streams()
    remote.rows(np.arange(20))
    deadline = time.monotonic() + 30
    while len(set(sizes) & {p.name for p in cache.iterdir()}) < 4:  # This window, and the next.
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert set(Counter(n for n in server.downloads if "shards/" in n).values()) == {1}

    for copy in cache.iterdir():
        copy.write_bytes(b"spoilt")
    remote, local = streams()
    for first in range(0, remote.rows_per_pass, 50):
        rows = first + np.arange(50)
        assert same(remote.rows(rows).block.tokens, local.rows(rows).block.tokens)
    shard_cache.shared()._pool.shutdown()
    assert sum(p.stat().st_size for p in cache.iterdir()) <= 4.1 * max(sizes.values())
    assert len(sizes) > 5


def test_a_damaged_or_missing_shard_is_named(server):
    first, second = Corpus("gs://bucket/corpus").shards["train"][:2]
    server.put(f"corpus/{first.file}", b"other")
    del server.objects[f"corpus/{second.file}"]
    for info, why in ((first, "damaged"), (second, "missing")):
        with pytest.raises(UserError, match=f"gs://bucket/corpus/{info.file} is {why}"):
            info.open()


@pytest.mark.parametrize(
    ("status", "where"),
    [(502, "prefix=run/checkpoints/&"), (403, "prefix=run/checkpoints/&"), (401, "manifest.ocdbt")],
)
def test_trouble_in_reaching_a_run_changes_nothing(server, reference, monkeypatch, status, where):
    for name, content in contents(reference).items():
        server.put(f"run/{name}", content)
    before = server.under("run")
    monkeypatch.setattr("gcsfs.retry.asyncio", SimpleNamespace(sleep=lambda _: asyncio.sleep(0)))
    server.fault = lambda method, path: status if where in f"{path}&" else None
    with pytest.raises((OSError, ernie_jax.Outage)) as caught:
        ernie_jax.pretrain("gs://bucket/corpus", "gs://bucket/run", gin_bindings=BRIEF)
    assert explain(caught.value)[0] == (2 if status == 403 else 1)
    after = server.under("run")
    assert after.keys() == before.keys() and after["metrics.jsonl"] == before["metrics.jsonl"]


def test_an_input_out_of_reach_loses_no_work(server, text_file, tmp_path):
    server.put("a.jsonl", text_file.read_bytes())
    server.fault = lambda method, path: 403 if "a.jsonl?alt=media" in path else None
    with pytest.raises(OSError, match="Forbidden"):
        ernie_jax.prepare(text_file, tmp_path / "out", validation="gs://bucket/a.jsonl", workers=1)
    assert list(tmp_path.glob("out/.partial*/receipts/*"))


_HOLDER = """
import time
from ernie_jax.io import bucket, files, folders
bucket.HEARTBEAT_SECONDS = 0.05
with folders.locked(files.path_of("gs://bucket/run")):
    print(flush=True)
    time.sleep(60)
"""


def test_only_a_living_job_holds_a_folder(server, monkeypatch):
    folder = files.path_of("gs://bucket/run")
    monkeypatch.setattr("ernie_jax.io.bucket.HEARTBEAT_SECONDS", 0.3)

    def holder():
        process = subprocess.Popen([sys.executable, "-c", _HOLDER], stdout=subprocess.PIPE)
        assert process.stdout.readline()
        return process

    first = holder()
    with pytest.raises(UserError, match="another command"), folders.locked(folder):
        pass
    first.kill()
    first.wait()
    with folders.locked(folder):
        assert server.under("run")
    assert not server.under("run")
    # One that was only frozen, and has been replaced, must not write on.
    second = holder()
    server.put("run/.lock", b"its successor")
    assert second.wait(30) == 2
