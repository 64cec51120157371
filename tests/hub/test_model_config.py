"""A model's description is data that anyone may have written."""

import json
import shutil

import pytest
import transformers

import ernie_jax
from ernie_jax import UserError
from ernie_jax.workflows.opening import open_model


@pytest.fixture(scope="module")
def exports(reference, modern, tmp_path_factory):
    runs = {"bert": reference, "modernbert": modern}
    return {f: ernie_jax.export(runs[f], tmp_path_factory.mktemp(f), format=f) for f in runs}


def changed(folder, out, **fields):
    shutil.copytree(folder, out)
    config = json.loads((out / "config.json").read_text())
    config["ernie_jax"] |= fields.pop("ernie_jax", {})
    config = {key: value for key, value in (config | fields).items() if value is not ...}
    (out / "config.json").write_text(json.dumps(config))
    return out


@pytest.mark.parametrize(
    ("format", "fields", "named"),
    [
        ("bert", {"hidden_size": ...}, "hidden_size"),
        ("bert", {"hidden_size": 0}, "hidden_size"),
        ("bert", {"hidden_size": "32\nimport os"}, "hidden_size"),
        ("bert", {"num_hidden_layers": 10**12}, "num_hidden_layers"),
        ("bert", {"num_attention_heads": 5}, "multiple of its heads"),
        ("bert", {"type_vocab_size": 10**9}, "type_vocab_size"),
        ("bert", {"layer_norm_eps": float("nan")}, "layer_norm_eps"),
        ("bert", {"hidden_act": "gelu'\nimport os"}, "hidden_act"),
        ("bert", {"model_type": ["bert"]}, "model_type"),
        ("bert", {"ernie_jax": {"tasks": "all"}}, "ernie_jax.tasks"),
        ("bert", {"ernie_jax": {"heads": {"x": "word"}}}, "ernie_jax.heads"),
        ("modernbert", {"ernie_jax": {"parts": {"sentence_distance": 10**6}}}, "ernie_jax.parts"),
        ("modernbert", {"global_attn_every_n_layers": 0}, "global_attn_every_n_layers"),
        ("modernbert", {"local_attention": None}, "local_attention"),
        ("modernbert", {"rope_parameters": {"full_attention": 3}}, "full_attention"),
    ],
)
def test_a_misfit_is_refused_by_file_and_field(exports, tmp_path, format, fields, named):
    with pytest.raises(UserError, match=f"model/config.json cannot be used: .*{named}") as caught:
        open_model(changed(exports[format], tmp_path / "model", **fields))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("format", "fields", "message"),
    [
        ("bert", {"model_type": "gpt2", "hidden_size": ...}, "is a gpt2 model"),
        ("bert", {"ernie_jax": {"version": 99, "tasks": 0}}, "Upgrade ernie_jax"),
        ("bert", {"hidden_act": "swish"}, "the activation swish"),
        ("bert", {"position_embedding_type": "relative_key"}, "absolute positions"),
        ("bert", {"num_hidden_layers": 2}, "has no weight bert.encoder.layer.1"),
        ("modernbert", {"mlp_bias": True}, "mlp_bias = True"),
        ("modernbert", {"layer_types": ["sliding_attention"] * 2}, "not evenly spaced"),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "scales"),
    ],
)
def test_what_we_cannot_compute_is_refused(exports, tmp_path, format, fields, message):
    with pytest.raises(UserError, match=message):
        open_model(changed(exports[format], tmp_path / "model", **fields))


CODE = "\nimport trap\nSEED"


@pytest.mark.parametrize(
    "objectives",
    [
        {"sentence_distance": {f"weight = 1{CODE}": 1}},
        {f"sentence_distance{CODE}": {"weight": 1}},
        {"sentence_distance": {"weight": f"1{CODE} = 1"}},
    ],
)
def test_an_objectives_settings_run_nothing(exports, corpus, tmp_path, monkeypatch, objectives):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "trap.py").write_text("open('ran', 'w').close()")
    model = changed(exports["bert"], tmp_path / "model", ernie_jax={"objectives": objectives})
    for command in (
        lambda: ernie_jax.evaluate(model, corpus),
        lambda: ernie_jax.embed(model, ["text"]),
        lambda: ernie_jax.pretrain(corpus, tmp_path / "run", init=model),
    ):
        with pytest.raises(UserError, match="ernie_jax.objectives|weight must be float") as caught:
            command()
        assert "\n" not in str(caught.value) and not (tmp_path / "ran").exists()


def test_shards_are_read_only_from_inside_the_folder(exports, tmp_path):
    whole, model = exports["modernbert"], changed(exports["modernbert"], tmp_path / "model")
    (model / "model.safetensors").rename(outside := tmp_path / "outside.safetensors")
    transformers.AutoModelForMaskedLM.from_pretrained(whole).save_pretrained(
        tmp_path / "parts", max_shard_size="40KB"
    )
    shards = [shutil.copy(path, model) for path in tmp_path.glob("parts/model*")]
    assert len(shards) > 2 and open_model(model).checksum == open_model(whole).checksum
    for name, message in (
        ("../outside.safetensors", "index.json cannot be used: .*inside its folder.*weight_map"),
        (str(outside), "inside its folder"),
        ("absent.safetensors", "has no absent.safetensors"),
    ):
        (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": name}}))
        with pytest.raises(UserError, match=message):
            open_model(model)


def test_an_export_without_its_other_heads_keeps_its_default_task(exports, tmp_path):
    model = changed(exports["modernbert"], tmp_path / "model")
    (model / "heads.safetensors").unlink()
    trained = open_model(model)
    assert trained.tasks == [head.name for head in trained.heads] == ["knowledge_masking"]
