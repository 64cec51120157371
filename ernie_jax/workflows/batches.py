"""`batches`: a corpus's batches, for a training loop of your own."""

from ernie_jax.corpus.store.blend import Corpora
from ernie_jax.settings import gin_config
from ernie_jax.settings.arguments import PretrainArguments
from ernie_jax.settings.pretraining import ResolvedRun
from ernie_jax.train.curriculum import Curriculum
from ernie_jax.train.hardware import Hardware


def batches(
    corpus: Corpora,
    *,
    gin_files: gin_config.GinFiles = (),
    gin_bindings: gin_config.Bindings = (),
) -> Curriculum:
    """Opens the batches that `pretrain` would train on with these settings.

    Args:
        corpus: A corpus or its folder, a list of them, or weights by corpus.
        gin_files: Gin files to load, ours or yours, as with `--gin_file`.
        gin_bindings: Settings by name, or gin statements, as with `--gin.NAME=VALUE`.

    Returns:
        A `Curriculum`. Its `batch(step)` gives the batch for each step from 1 to `steps`, and
        `Model(run.encoder, heads, rngs=...)` is the model that they fit.
    """
    arguments = PretrainArguments.parse(corpus, None, (), gin_files, gin_bindings)
    return ResolvedRun.new(arguments, Hardware.find(), [{"Run.use_seqio": False}]).curriculum
