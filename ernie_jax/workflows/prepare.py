"""`prepare`: text to a corpus."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import joblib

from ernie_jax.corpus.annotate.entities import EntityFinder
from ernie_jax.corpus.build import pipeline, readers, workspace
from ernie_jax.corpus.build.inputs import find_inputs
from ernie_jax.corpus.store import TRAIN, VALIDATION, Corpus
from ernie_jax.corpus.tokenize.pretrained import load_vocabulary
from ernie_jax.errors import Interrupted, UserError
from ernie_jax.io import files
from ernie_jax.io.model_files import ModelFiles
from ernie_jax.report.terminal import Terminal
from ernie_jax.settings import gin_config
from ernie_jax.tasks.catalog import SEVEN

_RULES = "the built-in rules"


def prepare(
    inputs: str | Path | Sequence[str | Path],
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
    validation: str | Path | None = None,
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
    """Tokenizes and annotates `inputs` (files, folders, globs or `tfds:NAME`) into `out`.

    The keywords are the flags of `ernie-jax prepare`. Raises `UserError` on bad input, and then
    leaves nothing behind. After any other interruption, the same call goes on where it was.
    """
    if tokenizer and (vocab_size is not None or cased):
        raise UserError("--vocab-size and --cased are for a new vocabulary, not for --tokenizer.")
    for flag, value in (("--limit", limit), ("--workers", workers), ("--vocab-size", vocab_size)):
        if value is not None and not 1 <= value < 2**63:
            raise UserError(f"{flag} must be a count of at least 1; got {value}.")
    names = [str(name) for name in ([inputs] if isinstance(inputs, str | Path) else inputs)]
    if not names:
        raise UserError("Give at least one file or folder of text.")
    out = files.path_of(out)
    workspace.require_writable(out)
    runner = _on_beam(beam_options) if beam or beam_options else None

    options = readers.Options(text_field, documents, encoding, entity_field)
    skipped = Counter[str]()
    others = (str(name) if name else None for name in (validation, clicks, entities))
    text, held_out, log = find_inputs(names, options, skipped, *others)
    given = {"--entities": entities, "--entity-field": entity_field, "--spacy": spacy}
    origins = [flag for flag, value in given.items() if value]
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
    _summarize(corpus, origins, terminal)
    return corpus


def _on_beam(options: Sequence[str]) -> workspace.Runner:
    from ernie_jax.corpus.build import beam  # An extra.

    return partial(beam.on_beam, beam.checked(options))


def _summarize(corpus: Corpus, entity_origins: Sequence[str], terminal: Terminal) -> None:
    manifest, train, held = corpus.manifest, corpus.counts[TRAIN], corpus.counts[VALIDATION]
    case = "cased" if corpus.vocabulary.cased else "uncased"
    lost, tokens = (train[name] + held[name] for name in ("unknown_tokens", "tokens"))
    rows = [
        ("documents", f"{train['documents']:,} to train on, {held['documents']:,} held out"),
        ("tokens", f"{train['tokens']:,} to train on, {held['tokens']:,} held out"),
        ("languages", ", ".join(f"{k} ({n:,})" for k, n in manifest["languages"].items())),
        ("vocabulary", f"{len(corpus.vocabulary.pieces):,} pieces, {case}"),
        ("unknown", f"{lost / max(1, tokens):.2%} of the tokens ({lost:,})"),
        ("entities", f"{train['entities']:,} from {' and '.join(entity_origins)}"),
        ("phrases", f"{manifest['phrases']:,}"),
        *(
            ("plain text", f"{readers.LAYOUTS[k]} is a document in {n:,} file(s); see --documents")
            for k, n in manifest["plain_text_layouts"].items()
        ),
        *(("skipped", f"{why}: {n:,}") for why, n in manifest["skipped"].items()),
    ]
    if not manifest["skipped"]:
        rows.append(("skipped", "nothing"))
    if not train["entities"]:
        rows.append(("note", "no entity was found, so masking hides only words and phrases"))
    if not held["documents"]:
        rows.append(("note", "too few documents to hold any out, so runs will have no scores"))
    terminal.say(f"Prepared {corpus.folder}")
    terminal.table(rows)
    origin = "the click log" if manifest["click_log"] else "a stand-in mined from titles"
    sizes = {
        "discourse_relation": f": {train['discourse_pairs']:,} pairs",
        "ir_relevance": f": {train['relevance_pairs']:,} pairs from {origin}",
    }
    terminal.say("Objectives that it can feed")
    terminal.table(
        (
            cls.name,
            f"no: {why}" if (why := cls().missing(train)) else f"yes{sizes.get(cls.name, '')}",
        )
        for cls in SEVEN
    )
