import pytest

from ernie_jax import UserError
from ernie_jax.settings import gin_config
from ernie_jax.settings.pretraining import make_curriculum
from tests.data.test_stream import planned

SHIPPED = sorted(str(p.relative_to(gin_config.SHIPPED)) for p in gin_config.SHIPPED.glob("*/*.gin"))


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_file_makes_a_run(corpus, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loaded = gin_config.load([name], {"Run.use_seqio": False})
    assert make_curriculum(corpus, loaded.run).steps > 0
    (tmp_path / "saved.gin").write_text(loaded.operative)
    assert gin_config.load(["saved.gin"], (), ["runs/cpu.gin"]).run == loaded.run


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("tiny", ("ernie", 2, 128, 512)),
        ("small", ("ernie", 4, 256, 1024)),
        ("base", ("ernie", 12, 768, 3072)),
        ("large", ("ernie", 24, 1024, 4096)),
        ("modern_tiny", ("modern", 2, 128)),
        ("modern_small", ("modern", 4, 256)),
        ("modern_base", ("modern", 22, 768, 1152)),
        ("modern_large", ("modern", 28, 1024, 2624)),
    ],
)
def test_sizes(corpus, name, shape):
    encoder = planned(corpus, {"Run.use_seqio": False}, [f"models/{name}.gin"]).run.encoder
    found = encoder.block, encoder.layers, encoder.width, encoder.feed_forward
    assert found[: len(shape)] == shape and encoder.positions >= 512


def test_files_apply_in_order_then_bindings(tmp_path):
    (tmp_path / "mine.gin").write_text("include 'models/tiny.gin'\nSEED = 1\nSEQ_LEN = 32\n")
    run = gin_config.load(["models/large.gin", tmp_path / "mine.gin"], ["SEED=2"]).run
    assert (run.encoder.layers, run.seq_len, run.seed) == (2, 32, 2)
    assert gin_config.load().run.seed == 0


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("TRAIN_STEP=5", "Did you mean TRAIN_STEPS"),
        ("EncoderConfig.layer=5", "Did you mean layers"),
        ("Schedul.strategy='multitask'", "Did you mean Schedule"),
        ("Schedule.strategy=multitask", "Strings need quotes"),
        ("Schedule.tasks='capitalization'", "Schedule.tasks must be"),
        ("TRAIN_STEPS='many'", "must be int"),
        ("TRAIN_STEPS=0", "above 0"),
        ("x/SEED=3", "Nothing uses"),
        ("SEED=%SEED", "defined by itself"),
        ("SEQ_LEN=4", "SEQ_LEN must be"),
        ("SEED=%ABSENT", "ABSENT has no value"),
        ("EncoderConfig.heads=5", "multiple of its heads"),
    ],
)
def test_mistakes_get_one_line(binding, message):
    with pytest.raises(UserError, match=message) as caught:
        gin_config.load([], [binding])
    assert "\n" not in str(caught.value)


def test_a_name_in_a_dictionary_cannot_bring_statements():
    with pytest.raises(UserError, match="not the name of a gin setting"):
        gin_config.load([], {"import this\nSEED": 1})
