"""Import this before TensorFlow, seqio or TFDS: it keeps them quiet and off the accelerators."""

import os
from contextlib import suppress
from unittest import mock

from ernie_jax.errors import UserError

# TensorFlow reads these once, as it starts. It would report a missing GPU as an error.
with mock.patch.dict(os.environ, TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0"):
    try:
        import tensorflow as tf
    except ImportError as error:
        raise UserError(
            f"seqio and TFDS need TensorFlow ({error}). "
            "To train without it, add --gin_file runs/without_tensorflow.gin."
        ) from None

    # TensorFlow would claim the memory that JAX needs. If it is already running, leave it as it is.
    with suppress(RuntimeError):
        tf.config.set_visible_devices([], "GPU")
        tf.config.set_visible_devices([], "TPU")

__all__ = ["tf"]
