"""`prepare` turns text into a corpus."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import joblib

from ernie_jax.corpus.annotate.entities import EntityFinder
from ernie_jax.corpus.build import pipeline, readers, workspace
from ernie_jax.corpus.build.inputs import find_inputs
from ernie_jax.corpus.store import TRAIN, Corpus
from ernie_jax.corpus.tokenize.pretrained import load_vocabulary
from ernie_jax.errors import Interrupted, UserError
from ernie_jax.io import files
from ernie_jax.io.model_files import ModelFiles
from ernie_jax.io.tables.memory import Source
from ernie_jax.report import corpus_display
from ernie_jax.report.terminal import Terminal
from ernie_jax.settings import gin_config
from ernie_jax.tasks.catalog import PAPER_OBJECTIVES

_RULES = "the built-in rules"


def prepare(
    inputs: Source,
    out: str | Path,
    *,
    vocab_size: int | None = None,
    tokenizer: str | Path | None = None,
    cased: bool = False,
    clicks: str | Path | None = None,
    entities: str | Path | None = None,
    entity_field: str | None = None,
    spacy: str | Path | None = None,
    entity_rules: bool = False,
    validation: Source | None = None,
    limit: int | None = None,
    keep_repeats: bool = False,
    workers: int | None = None,
    documents: str | None = None,
    text_field: str | None = None,
    encoding: str = "utf-8",
    beam: bool = False,
    beam_options: Sequence[str] = (),
    gin_files: gin_config.GinFiles = (),
    gin_bindings: gin_config.Bindings = (),
    quiet: bool = False,
) -> Corpus:
    """Tokenizes and annotates text, and writes it as a corpus for `pretrain`.

    After an interruption, the same call resumes. Rows in memory and Hub data sets are then read
    again, and the earlier work is kept only if they are the same rows.

    Args:
        inputs: A file, folder, glob or `gs://` path; `tfds:NAME`; `hf:NAME[:CONFIG][@SPLIT]` (the
            train split by default); rows in memory, as an iterable of dictionaries, a pandas or
            Arrow table, or a `datasets` data set; or a list of these. A string is never a text.
        out: The corpus folder to make.
        vocab_size: The largest size of a new vocabulary. By default it grows with the text.
        tokenizer: A corpus or a Hugging Face model whose tokenizer to use instead of a new one.
        cased: Whether a new vocabulary keeps capital letters.
        clicks: A click log, with the columns query, title and clicked.
        entities: A file of entity names, one on each line.
        entity_field: The column that holds each document's entity spans.
        spacy: A spaCy pipeline that finds entities.
        entity_rules: Whether to use the built-in entity rules as well as your own entities.
        validation: The text to hold out, in any form that `inputs` takes; of a Hub data set, the
            validation split by default. Without it, a share of `inputs` is held out.
        limit: The number of documents to read; by default, all.
        keep_repeats: Whether to train on every copy of a repeated document.
        workers: The number of processes; by default, one for each core.
        documents: What a document is in plain text: "file", "block", "sentences", "line" or
            "wikiextractor". By default it is detected.
        text_field: The column that holds the text. By default it is found by its name.
        encoding: The encoding of text files.
        beam: Whether to run on Apache Beam.
        beam_options: Beam pipeline options, each as `--NAME=VALUE`. They imply `beam`.
        gin_files: Gin files to load after the default ones.
        gin_bindings: Settings that override those files, such as those of `CorpusSettings`.
        quiet: Whether to print nothing.

    Returns:
        The corpus, which `pretrain` takes.

    Raises:
        UserError: If an argument or the input is bad. Nothing is then left in `out`.
    """
    if tokenizer and (vocab_size is not None or cased):
        raise UserError("--vocab-size and --cased are for a new vocabulary, not for --tokenizer.")
    for flag, value in (("--limit", limit), ("--workers", workers), ("--vocab-size", vocab_size)):
        if value is not None and not 1 <= value < 2**63:
            raise UserError(f"{flag} must be a count of at least 1; got {value}.")
    out = files.path_of(out)
    workspace.require_writable(out)
    runner = _on_beam(beam_options) if beam or beam_options else None

    options = readers.Options(text_field, documents, encoding, entity_field)
    skipped = Counter[str]()
    clicks, entities = (str(name) if name else None for name in (clicks, entities))
    text, held_out, log = find_inputs(inputs, options, skipped, validation, clicks, entities)
    flags = {"--entities": entities, "--entity-field": entity_field, "--spacy": spacy}
    origins = [flag for flag, value in flags.items() if value]
    origins += [_RULES] * (entity_rules or not origins)
    request = pipeline.Request(
        text,
        held_out,
        log,
        vocabulary=load_vocabulary(ModelFiles(tokenizer)) if tokenizer else None,
        vocab_size=vocab_size,
        cased=cased,
        limit=limit,
        keep_repeats=keep_repeats,
        entities=EntityFinder.of(_RULES in origins, entities, spacy, encoding),
        settings=gin_config.load(gin_files, gin_bindings).corpus,
    )
    terminal = Terminal(quiet)
    runner = runner or partial(workspace.on_cores, workers or joblib.cpu_count())
    try:
        corpus = pipeline.build(request, out, runner, skipped, terminal.progress)
    except KeyboardInterrupt:
        raise Interrupted(f"Stopped. The same command goes on with the work in {out}.") from None
    finally:
        terminal.clear()
    objectives = {cls.name: cls().missing(corpus.counts[TRAIN]) for cls in PAPER_OBJECTIVES}
    corpus_display.print_summary(terminal, corpus, origins, readers.LAYOUTS, objectives)
    return corpus


def _on_beam(options: Sequence[str]) -> workspace.Runner:
    from ernie_jax.corpus.build import beam  # Beam is an optional dependency.

    return partial(beam.on_beam, beam.checked(options))
