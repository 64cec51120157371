"""A model that stays loaded, and its encoder as a Flax module: python loaded_model.py MODEL"""

import sys

import numpy as np

import ernie_jax

model = ernie_jax.load(sys.argv[1])  # A run, an exported folder or a Hugging Face name.

vectors = model.embed(["The river froze.", "Prices rose again."])
print(vectors.shape)

for guess in model.fill_mask(["The capital of [MASK] is large."], top_k=3)[0]:
    print(f"{guess['token_str']!r}: {guess['score']:.1%}")

# A model made by `finetune` also has `model.predict(texts)`.

input_ids = np.array([model.tokenizer.encode("The river froze.").ids])
states = model.encoder(input_ids)  # [text, token, width]
print(states.shape)
