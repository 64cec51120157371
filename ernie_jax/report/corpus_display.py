"""The summary that `prepare` prints of a finished corpus."""

from collections.abc import Mapping, Sequence

from ernie_jax.corpus.store import TRAIN, VALIDATION, Corpus
from ernie_jax.report.terminal import Terminal


def print_summary(
    terminal: Terminal,
    corpus: Corpus,
    entity_origins: Sequence[str],
    layouts: Mapping[str, str],
    objectives: Mapping[str, str | None],
) -> None:
    """Prints the corpus's sizes, and the objectives that can train on it.

    `layouts` says what a document is in each plain-text layout. `objectives` gives, by name, the
    reason why each objective cannot train on this corpus, if there is one.
    """
    terminal.say(f"Prepared {corpus.folder}")
    terminal.table(_contents(corpus, entity_origins, layouts))
    train = corpus.counts[TRAIN]
    origin = "the click log" if corpus.manifest["click_log"] else "a stand-in mined from titles"
    sizes = {
        "discourse_relation": f": {train['discourse_pairs']:,} pairs",
        "ir_relevance": f": {train['relevance_pairs']:,} pairs from {origin}",
    }
    terminal.say("Objectives that it can feed")
    terminal.table(
        (name, f"no: {reason}" if reason else f"yes{sizes.get(name, '')}")
        for name, reason in objectives.items()
    )


def _contents(
    corpus: Corpus, entity_origins: Sequence[str], layouts: Mapping[str, str]
) -> list[tuple[str, str]]:
    manifest, train, held_out = corpus.manifest, corpus.counts[TRAIN], corpus.counts[VALIDATION]
    case = "cased" if corpus.vocabulary.cased else "uncased"
    unknown, tokens = (train[name] + held_out[name] for name in ("unknown_tokens", "tokens"))
    rows = [
        ("documents", f"{train['documents']:,} to train on, {held_out['documents']:,} held out"),
        ("tokens", f"{train['tokens']:,} to train on, {held_out['tokens']:,} held out"),
        ("languages", ", ".join(f"{name} ({n:,})" for name, n in manifest["languages"].items())),
        ("vocabulary", f"{len(corpus.vocabulary.pieces):,} pieces, {case}"),
        ("unknown", f"{unknown / max(1, tokens):.2%} of the tokens ({unknown:,})"),
        ("entities", f"{train['entities']:,} from {' and '.join(entity_origins)}"),
        ("phrases", f"{manifest['phrases']:,}"),
        *(
            ("plain text", f"{layouts[name]} is a document in {n:,} file(s); see --documents")
            for name, n in manifest["plain_text_layouts"].items()
        ),
        *(("skipped", f"{reason}: {n:,}") for reason, n in manifest["skipped"].items()),
    ]
    if not manifest["skipped"]:
        rows.append(("skipped", "nothing"))
    if not train["entities"]:
        rows.append(("note", "no entity was found, so masking hides only words and phrases"))
    if not held_out["documents"]:
        rows.append(("note", "too few documents to hold any out, so runs will have no scores"))
    return rows
