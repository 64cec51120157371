"""The tasks of the default schedule, for a given corpus."""

from collections.abc import Sequence

from ernie_jax.corpus.store import Corpus
from ernie_jax.data.objective import Objective, Task
from ernie_jax.errors import UserError
from ernie_jax.tasks.catalog import BUILT_IN, task_named

# Each objective in order of arrival, with its task's share of the steps. The mined pairs are
# few, so they get little.
SHARES = {
    "knowledge_masking": 0.24,
    "capitalization": 0.10,
    "token_document": 0.16,
    "sentence_reordering": 0.24,
    "sentence_distance": 0.18,
    "discourse_relation": 0.05,
    "ir_relevance": 0.03,
}
_USERS_SHARE = 0.1  # For each of a user's own, which come last.
# The tasks arrive within about this share of the run, so that the last of them still gets most of
# its steps at the peak learning rate.
ARRIVAL_SHARE = 0.2


def default_tasks(
    corpora: Sequence[Corpus], objectives: Sequence[Objective] = ()
) -> tuple[dict[str, float], dict[str, str]]:
    """The tasks with their shares, and the objectives left out with the reasons.

    A task on ordinary text also carries every token-level objective that came before it, so
    masking goes on through nearly the whole run.
    """
    shares, left_out = {}, {}
    carried: list[Objective] = []
    ours = {cls.name for cls in BUILT_IN}
    users = {o.name: _USERS_SHARE for o in objectives if o.name not in ours}
    for name, share in (SHARES | users).items():
        alone = task_named(name, objectives)
        (objective,) = alone.objectives
        if reason := objective.missing_from(corpora):
            left_out[name] = reason
            continue
        fellows = [o for o in carried if o.level != objective.level or o.level == "token"]
        shares[Task((objective, *fellows)).name if alone.source.ordinary else name] = share
        if objective.level != "sentence" and name in SHARES:
            carried.append(objective)
    if not shares:
        reason = next(iter(left_out.values()))
        raise UserError(f"{corpora[0].folder} can feed no objective: {reason}.")
    return shares, left_out
