"""Looking up objectives and tasks by name."""

from collections.abc import Iterable, Sequence

from ernie_jax.data.objective import Objective, Task
from ernie_jax.errors import UserError, did_you_mean
from ernie_jax.tasks.semantic_aware.discourse_relation import DiscourseRelation
from ernie_jax.tasks.semantic_aware.ir_relevance import IrRelevance
from ernie_jax.tasks.structure_aware.sentence_distance import SentenceDistance
from ernie_jax.tasks.structure_aware.sentence_reordering import SentenceReordering
from ernie_jax.tasks.word_aware.capitalization import Capitalization
from ernie_jax.tasks.word_aware.knowledge_masking import KnowledgeMasking, TokenMasking
from ernie_jax.tasks.word_aware.replaced_token import ReplacedToken
from ernie_jax.tasks.word_aware.token_document import TokenDocument

PAPER_OBJECTIVES: tuple[type[Objective], ...] = (
    KnowledgeMasking,
    Capitalization,
    TokenDocument,
    SentenceReordering,
    SentenceDistance,
    DiscourseRelation,
    IrRelevance,
)
BUILT_IN: tuple[type[Objective], ...] = (*PAPER_OBJECTIVES, TokenMasking, ReplacedToken)


def objectives_by_name(objectives: Iterable[Objective] = ()) -> dict[str, Objective]:
    """Returns the built-in objectives by name; `objectives` add to them or replace them."""
    return {objective.name: objective for objective in (*(cls() for cls in BUILT_IN), *objectives)}


def task_named(name: str, objectives: Iterable[Objective] = (), others: Sequence[str] = ()) -> Task:
    """Builds a task from objective names joined by "+". `others` are the plain seqio tasks."""
    known = objectives_by_name(objectives)
    for part in name.split("+"):
        if part in others and part not in known:
            raise UserError(f"{part} is a plain seqio task, which cannot be joined with +.")
        if part not in known:
            names = [*known, *others]
            listed = f" Choose from {', '.join(names)}, or give the gin file that adds it."
            raise UserError(f"There is no objective {part!r}.{did_you_mean(part, names) or listed}")
    return Task(tuple(known[part] for part in name.split("+")))
