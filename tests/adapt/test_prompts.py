"""DPT, soft prompts and MetaPT, against transformers and finite differences."""

import copy
import json
import random
import shutil
from collections import Counter
from dataclasses import asdict
from functools import partial
from unittest import mock

import jax
import numpy as np
import pytest
import torch
import transformers

import ernie_jax
from ernie_jax import UserError
from ernie_jax.adapt import batching
from ernie_jax.adapt import metrics as scoring
from ernie_jax.adapt.epochs import Budget
from ernie_jax.adapt.kinds.kind import Example
from ernie_jax.adapt.labelled import draw_shots
from ernie_jax.adapt.prompts import pool
from ernie_jax.adapt.prompts.maml import MetaPrompted
from ernie_jax.adapt.prompts.soft import Prompted
from ernie_jax.adapt.prompts.stored import StoredPrompt
from ernie_jax.adapt.windows import WindowTokenizer
from ernie_jax.data import packing
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.parameters import initialize
from ernie_jax.train import warm_start
from ernie_jax.train.storage.checkpoints import read_item
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.train.trainer import define_model
from ernie_jax.workflows.opening import open_model
from tests import texts
from tests.adapt.test_finetune import FAST
from tests.hub.test_init import SHAPE, make_model
from tests.model.test_model import error
from tests.train.test_run import metrics

MARK, SECOND, *OTHERS = texts.WORDS[:14]
NAMES = {"0": OTHERS[0], "1": f"{OTHERS[1]} {OTHERS[2]}"}


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    rng, folder = random.Random(0), tmp_path_factory.mktemp("marked")

    def row(label):
        words = rng.choices(OTHERS, k=rng.randint(3, 6) - 2 * label) + [MARK, MARK] * label
        return {"text": " ".join(rng.sample(words, len(words))), "label": label}

    train, dev = ([row(n % 2) for n in range(count)] for count in (300, 40))
    return write(folder / "train.jsonl", train), write(folder / "dev.jsonl", dev), dev


@pytest.fixture(scope="module")
def bert(corpus, tmp_path_factory):
    """With our vocabulary, since WordPiece's trainer gives another each time."""
    folder, size = tmp_path_factory.mktemp("bert"), len(corpus.vocabulary.pieces)
    torch.manual_seed(0)
    model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=size, **SHAPE)).eval()
    for name, weight in model.named_parameters():
        if "LayerNorm" not in name:
            torch.nn.init.normal_(weight, std=0.25)
    model.save_pretrained(folder)
    corpus.vocabulary.save(folder)
    return model, folder


def test_untrained_dpt_is_electras_own_verdict_and_only_text_is_cut(documents, marked, tmp_path):
    train, dev, rows = marked
    theirs = make_model("electra", tmp_path, documents)
    settings = {"TRAIN_STEPS": 1, "LEARNING_RATE": 0.0, "EncoderConfig.dropout": 0.0}
    options = {"method": "dpt", "names": NAMES, "cue": "the", "shots": 2}
    with mock.patch.object(batching, "to_batch", wraps=batching.to_batch) as place:
        ernie_jax.finetune(tmp_path, train, dev, tmp_path / "t", **options, gin_bindings=settings)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    encode = partial(tokenizer.encode, add_special_tokens=False)
    cue, first, second = encode("the: _"), *(encode(f"{name},") for name in NAMES.values())
    ending = [*cue, *first, *second, tokenizer.sep_token_id]

    def chances(ids):
        with torch.no_grad():
            logits = theirs(torch.tensor([ids + ending])).logits[0, len(ids) + len(cue) :]
        return 1 - logits[[0, len(first)]].double().sigmoid().numpy()

    inputs = [rows[0]["text"], rows[1]["text"], f"{MARK} " * 99]
    for text, ours in zip(
        inputs, ernie_jax.predict(tmp_path / "t", inputs, all_scores=True), strict=True
    ):
        ids = tokenizer.encode(text, truncation=True, max_length=66 - len(ending))
        assert list(ours["scores"].values()) == pytest.approx(chances(ids), abs=1e-4)
    windows = place.call_args_list[0].args[0]
    assert Counter(window.label for window in windows) == {0: 2, 1: 2}
    found = [(chances(w.tokens[: -len(ending)]), np.eye(2)[w.label]) for w in windows]
    loss = -np.mean([y * np.log(p) + (1 - y) * np.log(1 - p) for p, y in found])
    assert metrics(tmp_path / "t")[0]["loss"] == pytest.approx(loss, 1e-3)


def test_dpt_learns_and_trains_its_names_apart_from_the_words(detecting, marked, tmp_path):
    train, dev, _ = marked
    flags = [f"--gin.{name}={value}" for name, value in FAST.items()]
    flags += ["--method", "dpt", "--name", f"1={MARK}", "--epochs", 10, "--out", tmp_path / "t"]
    result = texts.run("finetune", detecting, "--train", train, "--dev", dev, *flags)
    assert json.loads((tmp_path / "t" / "eval.json").read_text())["accuracy"] > 0.95, result.stderr
    model = open_model(tmp_path / "t")
    pieces = np.concatenate(model.tuning["settings"]["pieces"])
    assert error(model.parameters["spare"], model.parameters["encoder.tokens"][pieces]) > 0.1
    with pytest.raises(UserError, match="no class for --method dpt"):
        ernie_jax.export(tmp_path / "t", tmp_path / "m")


def test_the_modern_block_learns_to_detect_and_its_export_takes_dpt(corpus, marked, tmp_path):
    bindings = texts.MODERN | texts.DETECTING | {"TRAIN_STEPS": 100}
    score = ernie_jax.pretrain(corpus, tmp_path / "run", gin_bindings=bindings)["eval"]
    assert score["replaced_token"]["loss"] < 0.97 * score["replaced_token"]["chance_loss"]
    model = ernie_jax.export(tmp_path / "run", tmp_path / "model")
    how = {"method": "dpt", "names": NAMES, "epochs": 8}
    how["gin_bindings"] = FAST | {"LEARNING_RATE": 0.003}
    assert ernie_jax.finetune(model, *marked[:2], tmp_path / "t", **how)["accuracy"] > 0.95


@pytest.mark.parametrize("is_replaced", [True, False])
def test_dpt_finds_every_answer(detecting, tmp_path, is_replaced):
    rng, rows = random.Random(0), []
    for _ in range(200):
        words = rng.choices(OTHERS, k=rng.randint(6, 40))
        answers = [MARK, f"{SECOND} {SECOND}"][: rng.randint(1, 2)]
        for at, answer in zip((1, -1), answers, strict=False):
            words[at] = answer
        rows.append({"question": OTHERS[0], "context": " ".join(words), "answers": answers})
    train, dev = write(tmp_path / "a.jsonl", rows[20:]), write(tmp_path / "b.jsonl", rows[:20])
    settings = FAST | {"Dpt.answer_is_replaced": is_replaced}
    scores = ernie_jax.finetune(
        detecting, train, dev, tmp_path / "t", method="dpt", epochs=12, gin_bindings=settings
    )
    assert scores["exact_match"] == 1
    for row, ours in zip(rows, ernie_jax.predict(tmp_path / "t", dev), strict=False):
        assert [row["context"][a["start"] : a["end"]] for a in ours["answers"]] == row["answers"]


def test_several_answers_are_paired_one_to_one():
    truth = [[["Ada King", "Ada"], ["Bo"]], [["x y"], ["z"]], []]
    scores = scoring.answer_sets(truth, [["bo", "Ada"], ["x", "y", "w"], []])
    assert scores == pytest.approx({"exact_match": 2 / 3, "f1": (1 + 2 / 3 / 3 + 1) / 3})


@pytest.fixture(scope="module")
def cued(bert, corpus, marked, tmp_path_factory):
    """Has a skill for a prompt to bring out: it leans to label 0 until cue words say not to."""
    model, folder, rng = copy.deepcopy(bert[0]), tmp_path_factory.mktemp("cued"), random.Random(0)
    corpus.vocabulary.save(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    words = [tokenizer.encode(name, add_special_tokens=False) for name in NAMES.values()]
    rows = [json.loads(line) for line in marked[0].read_text().splitlines()]
    inputs = tokenizer([row["text"] + " [MASK]" for row in rows], padding=True).input_ids
    (cue,) = tokenizer.encode("the", add_special_tokens=False)
    others = [id for id in range(5, len(tokenizer)) if id != cue]
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    for _ in range(300):
        ids, margins = [], []
        for number in rng.sample(range(len(rows)), 32):
            missing, (first, *rest) = rng.randint(0, 5), inputs[number]
            prefix = rng.sample([cue] * (5 - missing) + rng.choices(others, k=missing), 5)
            ids.append([first, *prefix, *rest])
            margins.append(6.0 * rows[number]["label"] - 3 - 1.5 * missing)
        ids = torch.tensor(ids)
        states = model.bert(ids, ids != tokenizer.pad_token_id).last_hidden_state
        logits = model.cls(states[ids == tokenizer.mask_token_id])
        no, yes = (logits[:, word].mean(1) for word in words)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(yes - no, torch.tensor(margins)).backward()
        optimizer.step()
    model.save_pretrained(folder)
    return model, folder


@pytest.fixture(scope="module")
def prompted(cued, marked, tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("prompted"), {"Prompt.length": 5, "LEARNING_RATE": 0.3}
    options = {"method": "prompt", "names": NAMES, "epochs": 6}
    ernie_jax.finetune(cued[1], *marked[:2], out, **options, gin_bindings=settings)
    return out


def test_a_prompt_learns_on_weights_that_do_not_move(cued, prompted, marked, tmp_path):
    (theirs, folder), (_, _, rows) = cued, marked
    losses = [line["loss"] for line in metrics(prompted)]
    assert np.mean(losses[-10:]) < 0.8 * np.mean(losses[:3])
    assert np.mean(losses[-10:]) < np.log(2) < np.mean(losses[:3]) - 0.1
    assert list(read_item(RunFolder(prompted).checkpoint(None))) == ["spare"]
    file = shutil.copy(prompted / "prompt.safetensors", tmp_path / "mine.safetensors")
    assert file.stat().st_size < 3000
    ours = ernie_jax.predict(file, [row["text"] for row in rows], all_scores=True)
    right = np.mean([p["label"] == str(r["label"]) for p, r in zip(ours, rows, strict=True)])
    assert right == json.loads((prompted / "eval.json").read_text())["accuracy"] > 0.95

    # transformers has the weights from before tuning.
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    words = [tokenizer.encode(name, add_special_tokens=False) for name in NAMES.values()]
    prompt = torch.tensor(StoredPrompt.find(file).vectors)
    for row, prediction in zip(rows[:5], ours, strict=False):
        x = theirs.get_input_embeddings()(torch.tensor(tokenizer.encode(row["text"] + " [MASK]")))
        logits = theirs(inputs_embeds=torch.cat([x[:1], prompt, x[1:]])[None]).logits[0, -2]
        expected = torch.stack([logits[word].mean() for word in words]).softmax(0).tolist()
        assert list(prediction["scores"].values()) == pytest.approx(expected, abs=1e-4)


def test_a_prompt_steers_the_modern_block_as_in_transformers(modern, marked, tmp_path):
    settings = {"Prompt.length": 5, "LEARNING_RATE": 0.3, "TRAIN_STEPS": 3}
    folder, out = ernie_jax.export(modern, tmp_path / "model"), tmp_path / "prompt"
    ernie_jax.finetune(
        folder, *marked[:2], out, method="prompt", names=NAMES, gin_bindings=settings
    )
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    words = [tokenizer.encode(name, add_special_tokens=False) for name in NAMES.values()]
    prompt, inputs = torch.tensor(StoredPrompt.find(out).vectors), [r["text"] for r in marked[2]]
    for text, prediction in zip(
        inputs, ernie_jax.predict(out, inputs, all_scores=True), strict=True
    ):
        x = theirs.get_input_embeddings()(torch.tensor(tokenizer.encode(text + " [MASK]")))
        logits = theirs(inputs_embeds=torch.cat([x[:1], prompt, x[1:]])[None]).logits[0, -2]
        expected = torch.stack([logits[word].mean() for word in words]).softmax(0).tolist()
        assert list(prediction["scores"].values()) == pytest.approx(expected, abs=1e-4)


def test_a_prompt_follows_its_model_and_refuses_another(cued, prompted, reference, tmp_path):
    stored = StoredPrompt.find(prompted)
    stored._replace(model=str(tmp_path / "gone")).write(tmp_path)
    with pytest.raises(UserError, match="give predict --model"):
        ernie_jax.predict(tmp_path, [MARK])
    assert ernie_jax.predict(tmp_path, [MARK], model=cued[1]) == ernie_jax.predict(prompted, [MARK])
    with pytest.raises(UserError, match="does not have the weights"):
        ernie_jax.predict(tmp_path, [MARK], model=reference)


@pytest.fixture(scope="module")
def meta(bert, marked):
    """The loss of one episode as a function of the prompt, and the pooled loss of its queries."""
    start = open_model(bert[1]).with_only_head("vocabulary", "output")
    plain = Prompted(["0", "1"], ["a", "b"], [[50], [60, 70]], 3)
    examples = [
        Example("", (r["text"],), str(r["label"]), task=n % 3) for n, r in enumerate(marked[2])
    ]
    model_def = define_model(start.encoder, [plain.head], plain.model)
    frozen = initialize(
        model_def.shapes, 0, 0.5, warm_start.weights_for(start, model_def.shapes, [plain.head], [])
    )
    windows = plain.windows(examples, WindowTokenizer(start.vocabulary, 64))

    def loss_of(rate, first_order=False, groups=1, pooled=False):
        kind = MetaPrompted(
            **asdict(plain), inner_rate=rate, examples=2, first_order=first_order, tasks=3
        )
        batch = kind.plan(windows, Budget(0, 0, None, 1, "cpu", groups)).batch(1)
        if pooled:
            queries = kind._draw(windows, 1, 0)[:, 0, 1].reshape(-1, 1).tolist()
            kind, batch = plain, batching.to_batch(windows, queries, packing.Shape(6, 64, 4))
        loss_fn = kind.loss_fn(model_def, [kind.head], Backend())
        return jax.jit(
            jax.value_and_grad(
                lambda prompt: loss_fn.loss(
                    {"spare": prompt}, frozen, batch, loss_fn.count(batch), None
                )[0]
            )
        )

    return loss_of, frozen["spare"]


def test_the_meta_gradient_matches_finite_differences(meta):
    loss_of, prompt = meta
    exact, rough = loss_of(10.0), loss_of(10.0, first_order=True)(prompt)[1]
    gradient, step = exact(prompt)[1], 2e-3
    assert error(rough, gradient) > 0.1
    # The second direction is that of the Hessian's term.
    for direction in (gradient, gradient - rough):
        direction = direction / np.linalg.norm(direction)
        slope = (exact(prompt + step * direction)[0] - exact(prompt - step * direction)[0]) / (
            2 * step
        )
        assert float(slope) == pytest.approx(float((gradient * direction).sum()), rel=0.02)
    assert error(loss_of(10.0, groups=4)(prompt), exact(prompt)) < 1e-3


def test_an_inner_rate_of_zero_is_pooled_training(meta):
    loss_of, prompt = meta
    assert error(loss_of(0.0)(prompt), loss_of(0.0, pooled=True)(prompt)) < 1e-4


def test_raw_text_becomes_a_prompt_that_tuning_starts_from(bert, detecting, marked, tmp_path):
    (_, model), (train, dev, _) = bert, marked
    raw = tmp_path / "raw.txt"
    raw.write_text("".join(json.loads(line)["text"] + "\n" for line in train.open()))
    labeller = tmp_path / "labeller"
    ernie_jax.finetune(detecting, train, dev, labeller, epochs=2, gin_bindings=FAST)
    flags = [
        "--pool",
        raw,
        "--labeller",
        labeller,
        "--threshold=0.5",
        "--threshold=1=0.7",
        "--tasks",
        2,
    ]
    flags += [f"--name={label}={name}" for label, name in NAMES.items()]
    result = texts.run("meta-prompt", model, *flags, "--out", tmp_path / "m", "--gin.TRAIN_STEPS=3")
    assert result.returncode == 0, result.stderr
    rows = [json.loads(line) for line in (tmp_path / "m" / "pool.jsonl").open()]
    assert {(row["labelled_by"], row["task"]) for row in rows} == {("model", 0), ("model", 1)}
    for row, found in zip(
        rows, ernie_jax.predict(labeller, [r["text"] for r in rows]), strict=True
    ):
        assert row["label"] == found["label"] and found["score"] > (0.5, 0.7)[int(row["label"])]
    how = {"method": "prompt", "prompt": tmp_path / "m", "names": NAMES}
    still = {"TRAIN_STEPS": 1, "LEARNING_RATE": 0.0}
    ernie_jax.finetune(model, train, dev, tmp_path / "t", **how, gin_bindings=still)
    assert (
        StoredPrompt.find(tmp_path / "t").vectors == StoredPrompt.find(tmp_path / "m").vectors
    ).all()


def test_pooled_training_has_as_many_examples_a_step(bert, marked, tmp_path):
    for method in ("ppt", "first-order"):
        how = {"method": method, "clustering": "random", "tasks": 3, "epochs": 1, "names": NAMES}
        ernie_jax.meta_prompt(bert[1], marked[0], tmp_path / method, **how)
    pooled, meta = (metrics(tmp_path / method) for method in ("ppt", "first-order"))
    assert abs(len(pooled) - len(meta)) <= 1
    tokens = [sum(line["tokens"] for line in run) for run in (pooled, meta)]
    assert tokens[0] == pytest.approx(tokens[1], rel=0.1)


@pytest.mark.parametrize("how", ["kmeans", "lda", "label"])
def test_clusters_follow_the_topics(how):
    rng, topics = random.Random(0), (["kiwi", "lemon", "mango"], ["zinc", "iron", "gold"])
    examples = [
        Example("", (" ".join(rng.choices(topics[n % 2], k=9)),), str(n % 2)) for n in range(60)
    ]
    found = pool.cluster(examples, how, 2, 0, lambda _: np.eye(2)[np.arange(60) % 2] + 0.1)
    assert len(set(found[::2])) == len(set(found[1::2])) == 1 and found[0] != found[1]


def test_shots_are_drawn_by_seed_and_nest():
    examples = [Example(str(n), (), "abb"[n % 3]) for n in range(60)]
    few, more, other = (draw_shots(examples, *how) for how in ((3, 0), (5, 0), (3, 1)))
    assert Counter(example.label for example in few) == {"a": 3, "b": 3}
    assert set(few) < set(more) and few != other


def test_mistakes_name_their_remedy(reference, detecting, marked, tmp_path):
    for model, options, message in (
        (reference, {"method": "dpt"}, "needs a replaced-token head(.|\n)*schedules/electra.gin"),
        (detecting, {"method": "prompt"}, "needs a masked-LM head"),
        (detecting, {"method": "dpt", "names": {"2": "x"}}, "no label '2'"),
        (detecting, {"method": "dpt", "names": {"0": "X", "1": "x"}}, "cannot tell 'X' from 'x'"),
        (detecting, {"method": "dpt", "names": {"0": "x " * 600}}, "no room for text"),
        (reference, {"method": "prompt", "prompt": marked[0]}, "holds no finished prompt"),
        (reference, {"method": "prompt", "kind": "regression"}, "--method is head"),
        (reference, {"cue": "topic"}, "--cue is of no use"),
        (reference, {"shots": 151}, "has 139 example"),  # Eleven of its 150 are dev rows.
    ):
        with pytest.raises(UserError, match=message):
            ernie_jax.finetune(model, *marked[:2], tmp_path, **options)
    assert not list(tmp_path.iterdir())
