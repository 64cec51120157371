"""Reading documents from a TensorFlow data set that is already built."""

from collections.abc import Iterator

from ernie_jax.corpus.build import readers
from ernie_jax.corpus.documents import Document
from ernie_jax.errors import UserError
from ernie_jax.io.tables.columns import choose
from ernie_jax.io.tensorflow_setup import tf


def read_tfds(name: str, options: readers.Options) -> Iterator[Document]:
    """Yields the documents of the data set named `DATASET[/CONFIG][:VERSION][@SPLIT]`."""
    import tensorflow_datasets as tfds

    where = f"tfds:{name}"
    name, _, split = name.partition("@")
    try:
        # This reads only files: none of the data set's code runs, and nothing is downloaded.
        builder = tfds.core.read_only_builder.builder_from_files(name)
    except (tfds.core.DatasetNotFoundError, ValueError):
        raise UserError(
            f"{where} is not built here. Run `tfds build {name}`, or set TFDS_DATA_DIR."
        ) from None
    split = split or "train"
    if split.partition("[")[0] not in builder.info.splits:
        raise UserError(f"{where} has the splits {list(builder.info.splits)}; add @SPLIT.")
    features = builder.info.features
    strings = [key for key, spec in features.get_tensor_info().items() if _is_string(spec)]
    text, title = choose(options.columns[:2], strings, where)
    rows = builder.as_dataset(split=split, shuffle_files=False).as_numpy_iterator()
    for number, row in enumerate(rows, 1):
        try:
            yield Document(row[text].decode(), row[title].decode() if title else "")
        except UnicodeDecodeError:
            raise UserError(f"{where}, example {number}: not UTF-8 text.") from None


def _is_string(spec: object) -> bool:
    return getattr(spec, "tf_dtype", None) == tf.string and getattr(spec, "shape", None) == ()
