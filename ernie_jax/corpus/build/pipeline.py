"""Building a corpus: spool the input, fit on a sample, then write shards in parallel."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import msgspec
import numpy as np
from safetensors import SafetensorError
from xxhash import xxh3_64_hexdigest

from ernie_jax import __version__
from ernie_jax.corpus import store
from ernie_jax.corpus.annotate import annotator, discourse
from ernie_jax.corpus.annotate.entities import EntityFinder
from ernie_jax.corpus.annotate.markers import MARKERS
from ernie_jax.corpus.annotate.phrases import mine_phrases
from ernie_jax.corpus.annotate.words import find_words
from ernie_jax.corpus.build import selection, spool, workspace
from ernie_jax.corpus.build.inputs import Input
from ernie_jax.corpus.build.settings import CorpusSettings
from ernie_jax.corpus.build.splits import Part, split
from ernie_jax.corpus.build.spool import Reference, Slice, Spool
from ernie_jax.corpus.build.workspace import Runner, Workspace
from ernie_jax.corpus.documents import LANGUAGES
from ernie_jax.corpus.hashing import Indices, key_of
from ernie_jax.corpus.store import counts
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.corpus.tokenize.coverage import require_coverage
from ernie_jax.corpus.tokenize.unigram import train_vocabulary
from ernie_jax.errors import UserError
from ernie_jax.io import files, folders

# Receives the phase's name, how much of it is done, and its total.
Progress = Callable[[str, int, int], None]

_JOB_INPUT_BYTES = 1 << 20


@dataclass(frozen=True)
class Request:
    text: Sequence[Input]
    validation: Sequence[Input] = ()
    clicks: Sequence[Input] = ()
    vocabulary: Vocabulary | None = None
    vocab_size: int | None = None
    cased: bool = False
    limit: int | None = None
    keep_repeats: bool = False
    entities: EntityFinder = EntityFinder()
    settings: CorpusSettings = CorpusSettings()

    @property
    def key(self) -> str:
        """A hash that is equal for requests that make the same corpus."""
        inputs = [[i.identity for i in kind] for kind in (self.text, self.validation, self.clicks)]
        options = replace(self, text=(), validation=(), clicks=())
        return f"{key_of(__version__, store.VERSION, inputs, options):x}"


def build(
    request: Request,
    out: Path,
    runner: Runner,
    skipped: Counter[str],
    progress: Progress,
) -> store.Corpus:
    """Builds the corpus in `out`, or finishes an earlier attempt at the same request."""
    in_memory = any(item.in_memory for item in (*request.text, *request.validation))
    if in_memory and (out / store.MANIFEST).exists():
        folders.require_empty(out)  # The corpus there may have been made from other rows.
    with workspace.opened(out, request.key, runner) as space:
        # An attempt may have ended just before tidying up.
        if not (out / store.MANIFEST).exists():
            files.write_json(out / store.MANIFEST, _build(request, space, skipped, progress))
    return store.Corpus(out)


def _build(
    request: Request, space: Workspace, skipped: Counter[str], progress: Progress
) -> store.Manifest:
    """Writes everything but the manifest, and returns the manifest."""
    text, validation, clicks = _spool(request, space, progress)
    skipped["empty documents"] += text.empty + validation.empty
    skipped["click rows with no query or title"] += clicks.empty
    parts, text = split(text, validation, clicks, request.settings, request.keep_repeats, skipped)
    languages, sizes = np.zeros((2, len(LANGUAGES)), np.int64)
    for _, entries in text:
        languages += np.bincount(entries["language"], minlength=len(LANGUAGES))
        np.add.at(sizes, entries["language"], entries["size"])

    progress("Fitting the vocabulary and phrases", 0, 1)
    path = space.fitted
    if not path.exists():
        training = (s for part in parts if part.split == store.TRAIN for s in part.slices())
        sample = selection.sample(training, request.settings.sample_bytes)
        files.write_bytes(path, _fit(sample, sizes, request).to_bytes())
    content = files.read_bytes(path)
    try:
        fitted = annotator.Fitted.from_bytes(content)
    except (SafetensorError, KeyError, msgspec.DecodeError) as error:
        raise workspace.DamagedWork(f"{path} is damaged: {error}") from None
    # Workers load the spaCy pipeline that it names.
    if fitted.entities != request.entities:
        raise workspace.DamagedWork(f"{path} names other entities than this command.")

    splits = _write_shards(parts, (path, xxh3_64_hexdigest(content)), space, request, progress)
    fitted.vocabulary.save(space.out)
    return {
        "version": store.VERSION,
        "languages": {k: int(n) for k, n in zip(LANGUAGES, languages, strict=True) if n},
        "plain_text_layouts": dict(sorted((text.layouts + validation.layouts).items())),
        "skipped": dict(+skipped),
        "click_log": bool(request.clicks),
        "phrases": len(fitted.phrases),
        "markers": list(MARKERS),
        "splits": splits,
    }


def _spool(request: Request, space: Workspace, progress: Progress) -> list[Spool]:
    """Spools the training text, the held-out text and the click log, and returns their spools."""
    kinds = (
        ("The input", request.text, request.limit, False),
        ("--validation", request.validation, None, False),
        ("--clicks", request.clicks, None, True),
    )
    folder, jobs, owners = space.scratch / "spool", {}, {}
    receipts: dict[str, spool.Receipt] = {}
    for kind, (_, inputs, limit, by_title) in enumerate(kinds):
        # The first `limit` documents are known only by reading in order.
        for number, group in enumerate(_grouped(inputs, math.inf if limit else _JOB_INPUT_BYTES)):
            owners[name := f"{kind}-{number}"] = kind
            write = partial(spool.write, group, folder / name, limit, by_title)
            if any(item.in_memory for _, item in group):
                progress("Reading", 0, 1)
                receipts[name] = write()  # In this process, and again in every attempt.
            else:
                jobs[name] = write
    if receipts:
        space.discard_if_changed(f"{key_of(*(r['checksum'] for r in receipts.values())):x}")
    total = len(jobs)
    results = space.run(jobs.items(), spool.Receipt, total, lambda n: progress("Reading", n, total))
    receipts.update(zip(jobs, results, strict=True))
    spools = [Spool() for _ in kinds]
    for name, kind in owners.items():
        spools[kind].add(folder, receipts[name])
    for (name, inputs, *_), spooled in zip(kinds, spools, strict=True):
        if inputs and not spooled.documents:
            raise UserError(f"{name} has no text: its files or its rows are all empty.")
    return spools


def _grouped(inputs: Sequence[Input], min_bytes: float) -> list[list[tuple[int, Input]]]:
    groups: list[list[tuple[int, Input]]] = []
    size = 0
    for source, item in enumerate(inputs):
        if not groups or size >= min_bytes:
            groups.append([])
            size = 0
        groups[-1].append((source, item))
        size += item.size
    return groups


def _fit(sample: Sequence[Slice], sizes: Indices, request: Request) -> annotator.Fitted:
    """Fits the vocabulary, phrases and marker rates. `sizes` are all the text's, by language."""
    documents = spool.read(sample)
    if request.vocabulary:
        languages = np.concatenate([entries["language"] for _, entries in sample])
        require_coverage(request.vocabulary, documents, languages, sizes)
    sentences, *_ = annotator.sentences_of(documents)
    text, starts = annotator.join(sentences + [d.title + "\n" for d in documents if d.title])
    words = find_words(text, starts)
    # A small text cannot teach a large vocabulary, so the default grows with the sample.
    size = request.vocab_size or int(np.clip(len(words.keys) // 64 // 1024 * 1024, 2048, 32768))
    return annotator.Fitted(
        request.vocabulary or train_vocabulary(text, words, size, request.cased),
        mine_phrases(words, request.settings.phrase_count, request.settings.phrase_threshold),
        discourse.keep_rates(sentences),
        request.entities,
    )


def _write_shards(
    parts: Sequence[Part],
    fitted: tuple[Path, str],
    space: Workspace,
    request: Request,
    progress: Progress,
) -> store.Splits:
    shard_bytes = request.settings.shard_bytes
    sizes = [sum(int(entries["size"].sum()) for _, entries in part.slices()) for part in parts]
    total = sum(-(-size // shard_bytes) for size in sizes)

    def jobs() -> Iterator[tuple[str, Callable[[], store.ShardRow]]]:
        for part, size in zip(parts, sizes, strict=True):
            kind = "clicks" if part.is_clicks else "text"
            for number, slices in enumerate(selection.shards(part.slices(), size, shard_bytes)):
                path = space.out / workspace.SHARDS / f"{part.split}-{kind}-{number:06}.safetensors"
                where, flags = [s.reference() for s in slices], (part.is_clicks, not request.clicks)
                yield path.name, partial(_write_shard, where, fitted, path, *flags)

    # The held-out split is too small to be worth starting workers for.
    count = -(-sum(sizes) // shard_bytes)
    rows = space.run(
        jobs(), store.ShardRow, count, lambda done: progress("Annotating", done, total)
    )
    train, held_out = (
        [row for row in rows if row["file"].startswith(f"{workspace.SHARDS}/{name}")]
        for name in (store.TRAIN, store.VALIDATION)
    )
    return {"train": train, "validation": held_out}


def _write_shard(
    where: Sequence[Reference],
    fitted: tuple[Path, str],
    path: Path,
    is_clicks: bool,
    stand_in: bool,
) -> store.ShardRow:
    slices = [reference.load() for reference in where]
    documents, groups = spool.read(slices), spool.groups_of(slices)
    if is_clicks:
        shard = annotator.annotate_clicks(documents, groups, _load(*fitted))
    else:
        shard = annotator.annotate_text(documents, groups, _load(*fitted), stand_in)
    name = f"{workspace.SHARDS}/{path.name}"
    is_unknown = shard.tokens[: shard.sentences[-1]] == _load(*fitted).vocabulary.special["unk"]
    counted = counts.count(shard) + Counter(unknown_tokens=int(is_unknown.sum()))
    return {"file": name, "checksum": shard.write(path), "counts": dict(counted)}


@lru_cache(maxsize=1)
def _load(path: Path, checksum: str) -> annotator.Fitted:
    """Loads once in each worker. The checksum tells two corpora at the same path apart."""
    return annotator.Fitted.from_bytes(files.read_bytes(path))
