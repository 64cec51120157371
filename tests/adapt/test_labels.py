"""What a training file's labels are taken to mean, and which of its rows are trained on."""

import pytest

from ernie_jax import UserError
from ernie_jax.adapt.labelled import LabelledData


@pytest.fixture
def read(tmp_path):
    def read(labels, dev=None, kind=None):
        for name, some in (("a.tsv", labels), ("b.tsv", dev or labels)):
            rows = (f"row {number}\t{label}\n" for number, label in enumerate(some))
            (tmp_path / name).write_text("text\tlabel\n" + "".join(rows), "utf-8")
        return LabelledData.read(tmp_path / "a.tsv", tmp_path / "b.tsv", kind, (), None, "utf-8")

    return read


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["1%", "12.5 %", "-3%", "0"], [1, 12.5, -3, 0]),
        (["$5", "$1,200", "$1,234.50", "-$2"], [5, 1200, 1234.5, -2]),
        (["5 €", "7.25 €"], [5, 7.25]),
        (["1.50", "2.25", "3.00"], [1.5, 2.25, 3]),
        (["1.5", "2.25", "3.0", "−4.5"], [1.5, 2.25, 3, -4.5]),
    ],
)
def test_percentages_and_prices_are_quantities(read, labels, expected):
    task = read(labels)
    assert (task.kind.name, [e.label for e in task.train]) == ("regression", expected)


@pytest.mark.parametrize("kind", [None, "classification"])
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["0", "01", "1", "1.00", "True", "FALSE"], ["0", "1", "1", "1", "1", "0"]),
        (["01", "02", "01"], ["01", "02", "01"]),
        (["True", "false"], ["true", "false"]),
        (["NA", "EU", "none"], ["NA", "EU", "none"]),
        (["Paris, France", "Paris, Texas", "Nice, France"], None),
        (["1.5", "stable", "beta"], None),
    ],
)
def test_a_class_has_one_spelling(read, labels, expected, kind):
    task = read(labels, kind=kind)
    assert [e.label for e in task.train] == (expected or labels)
    assert set(task.kind.outputs) == set(expected or labels)


def test_the_dev_file_takes_the_training_files_spelling(read):
    assert [e.label for e in read(["True", "False"], ["0", "1.00"]).dev] == ["false", "true"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["4.8", "NA", "1.7", "NA"], "line 3: the label 'NA' is not a number"),
        (["4", "3", "NA", "NA", "?"], "line 4: the label 'NA' is not a number"),
        (["4.8", "2.5", "1.7", "pending"], "line 5: the label 'pending' is not a number"),
        (["yes", "no", "#VALUE!"], "line 4: .*spreadsheet's error"),
        (["1.1", "2.1", "1.10"], "line 4: the label '1.10' is written as a code"),
        (["250.1", "038.9"], "line 3: the label '038.9' is written as a code"),
        (["yes", "no", "no", "ｎｏ."], "line 5: the label 'ｎｏ.' is spelt 'no'"),
        (["fees", "post", "fees,post"], "line 4: 'fees,post' looks like several labels"),
        ([f"name{n}" for n in range(9)], "line 2: .*9 rows have 9 labels"),
        ([str(n) for n in range(9)], "line 2: .*9 rows have 9 labels.*--kind regression"),
        (["990"] * 60 + [str(7 * n) for n in range(30)], "line 62: .*--kind regression"),
    ],
)
def test_doubtful_labels_are_refused_with_the_flag_that_settles_it(read, labels, message):
    with pytest.raises(UserError, match=f"a.tsv, {message}.*--kind classification"):
        read(labels)
    assert sorted(read(labels, kind="classification").kind.outputs) == sorted(set(labels))


def test_units_do_not_mix(read):
    with pytest.raises(
        UserError, match="b.tsv, line 2: the label '0.5' is not in the unit of '1%'"
    ):
        read(["1%", "2%"], ["0.5"])


def test_a_sheets_total_is_no_example(tmp_path):
    (path := tmp_path / "a.csv").write_text("text,score\nLate.,1.5\nGood.,4\nTotal,5.5\n")
    with pytest.raises(UserError, match="line 4: this row is the total"):
        LabelledData.read(path, path, None, (), None, "utf-8")


def test_a_table_without_a_header_is_read_by_number(tmp_path):
    (path := tmp_path / "a.csv").write_text('It came late.,"Late, it was.",1\nGood.,Bad.,2.5\n')
    with pytest.raises(UserError, match="no header.*--text-field 1 --text-field 2 --label-field 3"):
        LabelledData.read(path, path, None, (), None, "utf-8")
    task = LabelledData.read(path, path, None, ["1", "2"], "3", "utf-8")
    expected = [(("It came late.", "Late, it was."), 1), (("Good.", "Bad."), 2.5)]
    assert [e[1:3] for e in task.train] == [e[1:3] for e in task.dev] == expected


def test_rows_of_the_dev_file_are_not_trained_on(tmp_path):
    train, dev = tmp_path / "a.csv", tmp_path / "b.csv"
    train.write_text("text,label\nGood value.,1\nLate,0\ngood  VALUE .,0\nGood,1\n")
    dev.write_text("text,label\nGood value.,1\nNever,0\n")
    task = LabelledData.read(train, dev, None, (), None, "utf-8").without_dev()
    assert [e.texts[0] for e in task.train] == ["Late", "Good"]
    assert (task.left_out, task.trains_on_dev, len(task.dev)) == (2, False, 2)
    task = LabelledData.read(train, train, None, (), None, "utf-8").without_dev()
    assert (task.left_out, task.trains_on_dev, len(task.train)) == (0, True, 4)
