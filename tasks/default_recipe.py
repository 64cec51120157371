"""The tasks of the default schedule, for a given corpus."""

from collections.abc import Sequence

from ernie_jax.corpus.store import Corpus
from ernie_jax.data.objective import Objective, Task
from ernie_jax.errors import UserError
from ernie_jax.tasks.catalog import BUILT_IN, task_named

# Each objective in the order it is introduced, with its task's share of the steps. Mined pairs are
# few, so they get a small share.
SHARES = {
    "knowledge_masking": 0.24,
    "capitalization": 0.10,
    "token_document": 0.16,
    "sentence_reordering": 0.24,
    "sentence_distance": 0.18,
    "discourse_relation": 0.05,
    "ir_relevance": 0.03,
}
_CUSTOM_SHARE = 0.1  # For each user-defined objective; these are introduced last.
# All tasks are introduced within about this share of the run, so that the last still gets most of
# its steps at the peak learning rate.
ARRIVAL_SHARE = 0.2


def default_tasks(
    corpora: Sequence[Corpus], objectives: Sequence[Objective] = ()
) -> tuple[dict[str, float], dict[str, str]]:
    """Returns each task's share of the steps, and the reason for each objective left out.

    A task on ordinary text also trains every token-level objective introduced before it, so
    masking continues through nearly the whole run.
    """
    shares, left_out = {}, {}
    carried: list[Objective] = []
    built_in = {cls.name for cls in BUILT_IN}
    custom = {o.name: _CUSTOM_SHARE for o in objectives if o.name not in built_in}
    for name, share in (SHARES | custom).items():
        alone = task_named(name, objectives)
        (objective,) = alone.objectives
        if reason := objective.missing_from(corpora):
            left_out[name] = reason
            continue
        compatible = [o for o in carried if o.level != objective.level or o.level == "token"]
        shares[Task((objective, *compatible)).name if alone.source.ordinary else name] = share
        if objective.level != "sentence" and name in SHARES:
            carried.append(objective)
    if not shares:
        reason = next(iter(left_out.values()))
        raise UserError(f"{corpora[0].folder} can feed no objective: {reason}.")
    return shares, left_out
