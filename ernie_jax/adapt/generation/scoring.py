"""BLEU and ROUGE, from sacreBLEU and Google's rouge-score."""

import itertools
import re
import statistics
from collections.abc import Sequence
from types import SimpleNamespace

from ernie_jax.adapt.metrics import Scores
from ernie_jax.corpus.documents import CHINESE, language_of
from ernie_jax.io.text import HAN, unaccented

_ROUGES = ("rouge1", "rouge2", "rougeL")
# rouge-score's tokenizer keeps only a to z and digits. On such text, this pattern is equivalent.
_WORD = re.compile(f"[{HAN}]|[^\\W_{HAN}]+")


def overlap(
    references: Sequence[Sequence[str]], outputs: Sequence[str], cased: bool, accented: bool = True
) -> Scores:
    """Returns BLEU and ROUGE. Accents, and case in BLEU, count only if the model has them."""
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu import BLEU

    if not accented:
        references = [list(map(unaccented, texts)) for texts in references]
    is_chinese = statistics.mean(language_of(texts[0]) == CHINESE for texts in references) > 0.5
    bleu = BLEU(lowercase=not cased, tokenize="zh" if is_chinese else "13a", force=True)
    streams = list(itertools.zip_longest(*references))
    words = SimpleNamespace(tokenize=lambda text: _WORD.findall(text.lower()))
    rouges = list(map(RougeScorer(_ROUGES, tokenizer=words).score_multi, references, outputs))
    return {
        "bleu": min(1.0, bleu.corpus_score(outputs, streams).score / 100),
        **{name: statistics.fmean(row[name].fmeasure for row in rouges) for name in _ROUGES},
    }
