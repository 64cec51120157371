"""A seqio mixture to use as a stage. Its tasks may be ours, as here, or plain ones of your own."""

from ernie_jax.tasks import registry  # First, so that TensorFlow leaves the accelerator alone.

# isort: split
import seqio

distance, masking = registry.register("corpus", ["sentence_distance", "knowledge_masking"])
seqio.MixtureRegistry.add("sentences", [(distance, 3), (masking, 1)])
