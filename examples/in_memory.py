"""Prepare, fine-tune, predict and embed with rows in memory, and no file of data.

python examples/in_memory.py MODEL OUT_FOLDER

A pandas DataFrame, a pyarrow Table or a `datasets.Dataset` works wherever these rows do.
"""

import itertools
import sys
from pathlib import Path

import ernie_jax

model, out = sys.argv[1], Path(sys.argv[2])

things = ["film", "book", "meal", "hotel", "concert", "game", "play", "trip"]
words = {"good": "positive", "great": "positive", "bad": "negative", "awful": "negative"}
reviews = [
    {"text": f"The {thing} was {degree} {word}.", "label": words[word]}
    for thing, degree, word in itertools.product(things, ["very", "quite", "really"], words)
]

# A generator is read a part at a time, so it may be larger than memory.
documents = ({"text": review["text"]} for review in reviews)
corpus = ernie_jax.prepare(documents, out / "corpus")

# With no dev set, a tenth of the rows is held out to choose the best epoch.
scores = ernie_jax.finetune(model, reviews, out=out / "tuned", epochs=2)

tuned = ernie_jax.load(out / "tuned")
rows = [{"id": 7, "text": "The show was great."}, {"id": 8, "text": "The show was awful."}]
predictions, vectors = tuned.predict(rows), tuned.embed(rows)
print(scores, predictions, vectors.shape, sep="\n")
