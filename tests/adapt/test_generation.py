"""Generation and CoNT, against transformers, brute force and sums worked by hand."""

import itertools
import json
import math
import random
from collections import Counter
from dataclasses import replace
from functools import partial
from unittest import mock

import jax
import numpy as np
import pytest
import torch
import transformers
from rouge_score.rouge_scorer import RougeScorer
from torchmetrics.functional.text import sacre_bleu_score

import ernie_jax
from ernie_jax import UserError
from ernie_jax.adapt import batching
from ernie_jax.adapt.config import Decoding
from ernie_jax.adapt.generation import prefix, ranking, selection, spacing
from ernie_jax.adapt.generation.batch_decoder import BatchDecoder, padded
from ernie_jax.adapt.generation.cache import read_source, read_targets
from ernie_jax.adapt.generation.decoding import SpecialIds, decode
from ernie_jax.adapt.generation.scoring import overlap
from ernie_jax.adapt.windows import Window
from ernie_jax.corpus.tokenize.pretrained import load_vocabulary
from ernie_jax.data import packing
from ernie_jax.data.schema import Head
from ernie_jax.hub import export as hub
from ernie_jax.hub import naming
from ernie_jax.io.model_files import ModelFiles
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.parameters import initialize
from ernie_jax.train.trainer import define_model
from tests import devices, texts
from tests.train.test_run import metrics

MARKS, PIECES = SpecialIds(0, 1, 2, 3, 4), (5, 6, 7)
ENCODER = EncoderConfig(layers=2, width=16, heads=2, vocab_size=8, positions=32)
BLUEPRINT = define_model(ENCODER, [Head("output", "vocabulary", 8)])
WEIGHTS = initialize(BLUEPRINT.shapes, 0, 0.5)
SOURCES = [[2, 5, 6, 7, 7, 3], [2, 6, 3]]


def oracle(encoder, weights):
    """By transformers, with no cache: the log-probabilities of the piece after a target's start."""
    format = "modernbert" if encoder.is_modern else "ernie"
    settings = hub.transformers_config(encoder, format) | {"pad_token_id": 0}
    config = transformers.AutoConfig.for_model(**settings)
    model = transformers.AutoModelForMaskedLM.from_config(config).eval()
    own, known = model.state_dict(), {}
    weights = {n: np.array(w.T if "kernel" in n else w) for n, w in weights.items()}
    if encoder.is_modern:
        weights["encoder.tokens"] += weights["encoder.tasks"][0]
    for theirs, ours in naming.joined(naming.names(encoder, "output", None, format)).items():
        if theirs in own:
            weight = np.concatenate([weights[name] for name in ours])
            own[theirs].copy_(torch.tensor(weight)[: len(own[theirs])])

    def after(source, start):
        if (key := (tuple(source), tuple(start))) not in known:
            ids = torch.tensor([[*source, MARKS.cls, *start, MARKS.mask]])
            at = torch.arange(ids.shape[1])
            mask = torch.where((at < len(source)) | (at <= at[:, None]), 0, -1e30)[None, None]
            with torch.no_grad():
                if encoder.is_modern:
                    near = torch.where(abs(at - at[:, None]) <= encoder.window, mask, -1e30)
                    found = model(ids, {"full_attention": mask, "sliding_attention": near})
                else:
                    found = model(ids, mask, token_type_ids=(at >= len(source)).long()[None])
            known[key] = found.logits[0, -1].log_softmax(0).numpy()
        return known[key]

    return after


@pytest.fixture(scope="module")
def chances():
    return oracle(ENCODER, WEIGHTS)


def likelihood(chances, source, target):
    return sum(chances(source, target[:n])[id] for n, id in enumerate([*target, MARKS.sep]))


def decoded(longest, model=None, **how):
    model = model or BLUEPRINT.bind(WEIGHTS)

    @jax.jit
    def run(sources):
        cache, _ = read_source(model, sources, Backend())
        return decode(model, cache, Backend(), MARKS, Decoding(**how), longest, np.arange(3))

    (tokens, lengths), totals = jax.device_get(run(padded(SOURCES, 3, 8)))
    return [
        [
            (tuple(t[:n].tolist()), s)
            for t, n, s in zip(*row, strict=True)
            if s > selection.BANNED_LOGIT / 2
        ]
        for row in zip(tokens[:2], lengths, totals, strict=False)
    ]


@pytest.mark.parametrize("block", ["ernie", "modern"])
def test_cached_decoding_equals_the_packed_training_pass_and_transformers(block):
    encoder = replace(ENCODER, block=block, window=2)
    model_def = define_model(encoder, [Head("output", "vocabulary", 8)])
    weights = initialize(model_def.shapes, 0, 0.5)
    if encoder.is_modern:  # So that the targets outgrow the window.
        weights["heads.output.bias"] = weights["heads.output.bias"].at[MARKS.sep].add(-3)
    model, chances = model_def.bind(weights), oracle(encoder, weights)
    found = decoded(6, model, beams=3, top_p=1.0)
    pairs = [(s, *one) for s, row in zip(SOURCES, found, strict=True) for one in row]
    vocabulary = mock.Mock(special=MARKS._asdict())
    windows = [prefix.with_target(Window(0, s, len(s)), t, vocabulary) for s, t, _ in pairs]
    batch = batching.to_batch(windows, [[0, 3, 1], [4, 5, 2]], packing.Shape(2, 64, 4), True)
    logits, labels = jax.jit(lambda: prefix.logits_and_labels(model, batch, Backend()))()
    ours = np.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1)[labels >= 0, 0]
    order = [pairs[n] for n in (0, 3, 1, 4, 5, 2)]
    parts = np.split(ours, np.cumsum([len(target) + 1 for _, target, _ in order])[:-1])
    assert len({target for _, target, _ in pairs}) > 3
    assert not encoder.is_modern or len(pairs[0][1]) > encoder.window
    for (source, target, total), part in zip(order, parts, strict=True):
        assert total == pytest.approx(float(part.sum()), abs=1e-4)
        assert total == pytest.approx(likelihood(chances, source, target), abs=1e-4)

    whole = jax.jit(lambda: prefix.encode(model, batch, Backend()))()
    targets = jax.tree.map(lambda x: x[None], padded([pairs[0][1], pairs[1][1]], 2, 6))
    cache = read_source(model, padded(SOURCES[:1], 1, 8), Backend())[0]
    shared = read_targets(model, cache, targets, MARKS.cls, Backend())[0, 0, : len(pairs[0][1]) + 1]
    np.testing.assert_allclose(shared, whole[0, 6 : len(windows[0].tokens) : 2], atol=1e-4)


@pytest.mark.parametrize("no_repeat", [0, 1, 2])
def test_a_wide_beam_finds_what_brute_force_finds(chances, no_repeat):
    def repeats(target):
        runs = list(zip(*(target[n:] for n in range(no_repeat)), strict=False))
        return len(set(runs)) < len(runs)

    every = [t for n in (1, 2, 3) for t in itertools.product(PIECES, repeat=n) if not repeats(t)]
    for source, found in zip(SOURCES, decoded(3, beams=40, no_repeat=no_repeat), strict=True):
        assert len(found) == len(every)
        assert dict(found) == pytest.approx(
            {t: likelihood(chances, source, t) for t in every}, abs=1e-4
        )


@pytest.mark.parametrize(("beams", "groups"), [(1, 1), (3, 1), (3, 3), (4, 2)])
def test_narrow_beams_and_diverse_groups_follow_their_rule(chances, beams, groups):
    for source, found in zip(
        SOURCES, decoded(4, beams=beams, groups=groups, diversity=2.0), strict=True
    ):
        kept = [[((), 0, False)] for _ in range(groups)]
        for step in range(5):
            taken = Counter()
            allowed = [*PIECES * (step < 4), *[MARKS.sep] * (step > 0)]
            for group in kept:
                options = [(total, (t, total, True), None) for t, total, done in group if done]
                for target, before, _ in (one for one in group if not one[2]):
                    for id in allowed:
                        total, ends = before + chances(source, target)[id], id == MARKS.sep
                        options.append(
                            (total - 2 * taken[id], (target + (id,) * (not ends), total, ends), id)
                        )
                options = sorted(options, key=lambda option: -option[0])[: beams // groups]
                group[:] = [option[1] for option in options]
                taken.update(option[2] for option in options)
        assert [target for target, _ in found] == [one[0] for group in kept for one in group]


@pytest.mark.parametrize("how", [{"beams": 2}, {"top_p": 1.0}])
def test_rows_that_outlast_their_batch_end_as_they_would_alone(how):
    ending = {"heads.output.bias": WEIGHTS["heads.output.bias"].at[MARKS.sep].add(1.9)}

    @jax.jit
    def run(sources, keys):
        model = BLUEPRINT.bind(WEIGHTS | ending)
        cache, _ = read_source(model, sources, Backend())
        return decode(model, cache, Backend(), MARKS, Decoding(**how), 12, keys)

    rng = random.Random(0)
    sources = [[2, *rng.choices(PIECES, k=rng.randint(1, 5)), 3] for _ in range(3)]
    # The rows that only fill the batch are done at once, so the others are moved.
    batch = padded([[]] * 4 + sources[:1] + [[]] * 2 + sources[1:], 9, 8)
    (tokens, lengths), totals = run(batch, np.arange(9))
    for row, source in zip((4, 7, 8), sources, strict=True):
        alone = run(padded([source], 1, 8), np.array([row]))
        np.testing.assert_array_equal(alone.texts.tokens[0], tokens[row])
        np.testing.assert_allclose(alone.totals[0], totals[row], atol=1e-4)
    longest = np.sort(lengths.max(1))
    assert longest[-1] > longest[-3] > 0


@pytest.mark.parametrize(("pieces", "count"), [(8, 3), (128, 12), (1024, 1), (1024, 40)])
def test_the_best_pieces_are_those_that_a_sort_finds(pieces, count):
    logits = np.random.default_rng(0).normal(size=(5, pieces)).astype("f4")
    logits[0, :count] += 10
    best, at = selection.top(logits, count)
    np.testing.assert_array_equal(at, np.argsort(-logits)[:, :count])
    np.testing.assert_array_equal(best, -np.sort(-logits)[:, :count])


def test_samples_come_from_the_nucleus_in_proportion():
    logits = np.full((20_000, 1, 128), -1e30, "f4")
    logits[..., [9, 3, 70, 5]] = np.log([0.4, 0.3, 0.2, 0.1])
    drawn = selection.sample(logits, np.arange(20_000, dtype="u4")[:, None], 0.6)
    shares = {id: n / 20_000 for id, n in Counter(np.ravel(drawn).tolist()).items()}
    assert shares == pytest.approx({9: 4 / 7, 3: 3 / 7}, abs=0.01)


def test_the_oracle_and_both_losses_on_an_example_worked_by_hand():
    reference = jax.tree.map(lambda x: x[:, None], padded([[1, 2, 3, 4], []], 2, 5))
    pool = padded([[9, 9], [1, 2, 3, 4], [1, 2, 1, 2, 9], [3], [2, 3, 4], [8, 8, 8]], 6, 5)
    kept, scores = ranking.best(reference, jax.tree.map(lambda x: np.stack([x, x]), pool), 6)
    # Bigrams are not clipped; a short one pays exp(1 - 4/3); a copy and a lone piece are out.
    np.testing.assert_allclose(scores, [[1, math.exp(-1 / 3), 0.5, 0, 0, -1], [-1] * 6], 1e-6)
    assert kept.lengths[0, :5].tolist() == [4, 3, 5, 2, 3]
    cosines = np.array([[0.5, 0.7, 0.2, 0.6, 0.45, 0.9]] * 2)
    counts = [some.sum() for some in ranking.pairs(scores)]
    by_gap = (0.3 + 0 + 0.5) / 3, (0 + 0.1 + 0.45) / 3, (0.4 + 0.05) / 2, 0.35
    assert float(ranking.n_pairs(cosines, scores, counts, 0.1)) == pytest.approx(sum(by_gap))
    expected = math.log(sum(math.exp(2 * (c - 0.5)) for c in cosines[0, :5]))
    assert float(ranking.info_nce(cosines, scores, 0.5)) == pytest.approx(expected)


def test_bleu_and_rouge_take_several_references_and_fold_case():
    references = [
        ["The cat sat on the red mat.", "A cat is on the mat."],
        ["Dogs bark at night, loudly."],
    ]
    outputs = ["the cat sat on the mat.", "dogs bark at night"]
    for cased in (True, False):
        expected = float(sacre_bleu_score(outputs, references, lowercase=not cased))
        assert overlap(references, outputs, cased)["bleu"] == pytest.approx(expected, 1e-5)
    theirs = map(RougeScorer(["rougeL"]).score_multi, references, outputs)
    assert overlap(references, outputs, False)["rougeL"] == np.mean(
        [s["rougeL"][2] for s in theirs]
    )
    assert overlap([["A café by the river"]], ["a cafe by the river"], False, False)["bleu"] == 1
    assert overlap([["学生喜欢图书馆"]], ["学生喜欢图书"], False)["rouge1"] == pytest.approx(
        12 / 13
    )


def test_berts_pieces_are_spaced_as_the_targets_were():
    vocabulary = load_vocabulary(ModelFiles("google-bert/bert-base-uncased"))
    targets = ['it\'s a "family-friendly" pub (£20-25), rated 4.5. go!', "中国的山。"]
    closed = spacing.learn(targets, vocabulary)
    assert [spacing.readable(vocabulary.encode(t), vocabulary, closed) for t in targets] == targets


FAST = {"LEARNING_RATE": 0.01, "SEQ_LEN": 80, "BATCH_SIZE": 16, "EncoderConfig.dropout": 0.0}


@pytest.fixture(scope="module")
def written(reference, tmp_path_factory):
    """Each source's first word chooses its target, in English or in Chinese."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("written")
    targets = [" ".join(texts.WORDS[n : 2 * n + 4]) + "." for n in range(3)]
    targets.append("".join(texts.CHINESE_WORDS[:3]) + "。")
    rows = [
        (
            " ".join([texts.WORDS[n % 4], *rng.choices(texts.WORDS[9:12], k=rng.randint(2, 3))]),
            targets[n % 4],
        )
        for n in range(320)
    ]
    for name, some in (("train", rows), ("dev", rows[:12])):
        lines = ("\t".join(row) + "\n" for row in [("source", "target"), *some])
        (folder / f"{name}.tsv").write_text("".join(lines), "utf-8")
    files = folder / "train.tsv", folder / "dev.tsv"
    ernie_jax.finetune(reference, *files, folder / "t", epochs=12, gin_bindings=FAST)
    return folder / "t", files, rows[:12]


def test_a_writer_learns_and_prints_readable_text_in_order(written):
    tuned, (_, dev), rows = written
    assert json.loads((tuned / "eval.json").read_text())["bleu"] == pytest.approx(1)
    result = texts.run("predict", tuned, dev, "--beams", 1)
    assert [json.loads(line)["text"] for line in result.stdout.splitlines()] == [t for _, t in rows]


def test_the_modern_block_learns_to_write(modern, written, tmp_path):
    _, files, _ = written
    scores = ernie_jax.finetune(modern, *files, tmp_path, epochs=8, gin_bindings=FAST)
    assert scores["bleu"] == pytest.approx(1)


def test_samples_follow_the_seed_and_new_lengths_reuse_a_few_programs(written):
    inputs = [f"{texts.WORDS[20]} " * n for n in range(70)]
    settings = {"Decoding.top_p": 1.0}
    with (
        mock.patch.object(
            BatchDecoder, "__call__", autospec=True, side_effect=BatchDecoder.__call__
        ) as shape,
        mock.patch("ernie_jax.adapt.sources._ROWS_AT_A_TIME", 7),
    ):
        parts = ernie_jax.predict(written[0], inputs, gin_bindings=settings)
    assert shape.call_count == 10 and shape.call_args.args[0]._write._cache_size() <= 3
    whole, other = (
        [p["text"] for p in ernie_jax.predict(written[0], inputs, gin_bindings=settings | more)]
        for more in ({}, {"SEED": 1})
    )
    assert [p["text"] for p in parts] == whole != other


@pytest.mark.parametrize("naive", [False, True])
def test_cont_warms_up_then_learns_to_rank(written, tmp_path, naive):
    tuned, files, rows = written
    contrast = {"warm_up": 0.5, "decoded": 3, "candidates": 6, "naive": naive}
    settings = FAST | {f"Contrast.{name}": value for name, value in contrast.items()}
    settings |= {"LEARNING_RATE": 0.003}
    scores = ernie_jax.finetune(
        tuned, *files, tmp_path, method="cont", epochs=4, gin_bindings=settings
    )
    lines = metrics(tmp_path)
    losses = [line["losses"]["contrast"] for line in lines if "losses" in line]
    assert lines[-1]["epoch"] == 4 and len(losses) == len(lines) - len(lines) // 2
    assert np.mean(losses[-5:]) < 0.8 * np.mean(losses[:3]) and scores["bleu"] > 0.9
    assert all("losses" in line for line in lines if "eval" in line)
    if not naive:
        alone = partial(ernie_jax.predict, tmp_path, [f"{texts.WORDS[n]}" for n in range(30)])
        assert alone(gin_bindings={"Decoding.similarity": 1}) != alone(
            gin_bindings={"Decoding.similarity": 0}
        )


def test_cont_has_one_loss_in_any_layout(written, tmp_path):
    tuned, files, _ = written
    settings = FAST | {"TRAIN_STEPS": 2, "Contrast.warm_up": 0, "Contrast.decoded": 2}
    settings |= {"Decoding.beams": 1}
    sharded = {"Layout.fsdp": 2, "Layout.microbatches": 2}
    for name, count, layout in (("a", 1, {}), ("b", 8, sharded)):
        with devices.using(count):
            ernie_jax.finetune(
                tuned, *files, tmp_path / name, method="cont", gin_bindings=settings | layout
            )
    np.testing.assert_allclose(*([m["loss"] for m in metrics(tmp_path / n)] for n in "ab"), 1e-3)


def test_generation_names_what_is_wrong(reference, written, tmp_path):
    (tmp_path / "a.csv").write_text("mr,ref\nx,y\nz,\n")
    with pytest.raises(UserError, match="line 3: the target is missing"):
        ernie_jax.finetune(reference, tmp_path / "a.csv", tmp_path / "a.csv", tmp_path / "t")
    (tmp_path / "a.csv").write_text("source,article,summary\nCNN,x,y\n")
    with pytest.raises(UserError, match="'source' or 'article' could be.*--text-field"):
        ernie_jax.finetune(reference, *[tmp_path / "a.csv"] * 2, tmp_path / "t", method="mle")
    with pytest.raises(UserError, match="groups must divide"):
        ernie_jax.predict(written[0], ["x"], gin_bindings={"Decoding.groups": 3})
