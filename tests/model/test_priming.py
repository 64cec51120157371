"""The primed start, as transformers sees it in the export of an untrained run."""

from collections import Counter

import numpy as np
import pytest
import torch
import transformers

import ernie_jax
from tests import texts


@pytest.mark.parametrize("name", ["small", "modern_tiny"])
def test_a_primed_model_reads_its_neighbours_and_knows_frequencies(
    corpus, documents, tmp_path, name
):
    bindings = {key: value for key, value in texts.BRIEF.items() if "Encoder" not in key}
    bindings |= {
        "EncoderConfig.layers": 1,
        "TRAIN_STEPS": 1,
        "LEARNING_RATE": 0.0,
        "Run.eval_batches": 0,
    }
    bindings |= {"Schedule.tasks": ["knowledge_masking"]}
    files = [f"models/{name}.gin"]
    ernie_jax.pretrain(corpus, tmp_path / "run", gin_files=files, gin_bindings=bindings)
    folder = ernie_jax.export(tmp_path / "run", tmp_path / "model")
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder, attn_implementation="eager")
    ids = np.random.default_rng(0).integers(5, model.config.vocab_size, (4, 64))
    with torch.no_grad():
        (weights,) = model(torch.tensor(ids), output_attentions=True).attentions
    for head, offset in enumerate((1, -1)):
        shares = {d: weights[:, head].diagonal(d, 1, 2).mean() for d in range(-8, 9)}
        assert max(shares, key=shares.get) == offset
        # A modern head's bias is a leaning, which leaves room for what its query finds.
        assert shares[offset] > (0.5 if name == "small" else 0.15)
    assert name != "small" or weights[:, 2].diagonal(1, 1, 2).mean() < 0.05

    counts = Counter(id for d in documents for id in corpus.vocabulary.encode(d.text))
    seen, times = zip(*counts.most_common(100), strict=True)
    bias = model.get_output_embeddings().bias.detach().numpy()[list(seen)]
    assert np.corrcoef(bias, np.log(times))[0, 1] > 0.9
