"""The report, as its reader sees it: runs are written as files, and the page is parsed."""

import json
import math
import os
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.cli.main import main
from ernie_jax.io import folders
from ernie_jax.report import history
from ernie_jax.train.stages import Stages
from tests import cloud_storage

SEQUENTIAL = [{"a": 4}, {"b": 4}]


def write_run(folder, stages=SEQUENTIAL, scores=(), done=None, plan=None):
    """`scores` holds accuracies by objective and step. `plan` is what run.json says."""
    folder.mkdir(parents=True)
    plan = plan or stages
    settings = json.loads((Path(__file__).parents[1] / "released" / "run" / "run.json").read_text())
    settings |= {
        "batch_size": 8,
        "seq_len": 32,
        "stages": plan,
        "steps": Stages(tuple(plan)).planned,
    }
    settings["tasks"] = list(dict.fromkeys(task for stage in plan for task in stage))
    (folder / "run.json").write_text(json.dumps(settings))
    course, lines = Stages(tuple(stages)), []
    for step in range(1, course.ends[-1] + 1)[:done]:
        turn = course.at(step)
        line = {"step": step, "stage": turn.stage, "task": turn.task, "tokens": 100, "mfu": None}
        line |= {"seconds": 60 if step == 1 else 0.5, "input_wait": 0.25}
        for name, by_step in dict(scores).items():
            if step in by_step:
                score = {"accuracy": by_step[step], "loss": 1 - by_step[step], "chance": 0.5}
                score |= {
                    "accuracy_low": by_step[step] - 0.01,
                    "accuracy_high": by_step[step] + 0.02,
                }
                line.setdefault("eval", {})[name] = score | {"targets": 1000}
        lines.append(json.dumps(line) + "\n")
    if lines:
        (folder / "metrics.jsonl").write_text("".join(lines))
    return folder


class Page(HTMLParser):
    def __init__(self, *runs):
        super().__init__()
        self.html = ernie_jax.report(runs, quiet=True).read_text("utf-8")
        self.tree = TreeBuilder()
        self.feed(self.html)
        self.root = self.tree.close()

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        if tag in ("meta", "input"):
            self.tree.end(tag)

    def handle_endtag(self, tag):
        self.tree.end(tag)

    def handle_data(self, data):
        self.tree.data(data)

    def texts(self, path):
        return ["".join(element.itertext()) for element in self.root.findall(path)]

    def table(self, path):
        rows = self.root.findall(f"{path}//tr")[1:]
        return [["".join(cell.itertext()) for cell in row] for row in rows]

    def forgetting(self, measure="accuracy"):
        return self.table(f".//div[@class='{measure}']")

    def bars(self):
        titles = self.texts(".//figure[@class='schedule']//title")
        return [title for title in titles if ": 0 of" not in title]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_real_run_shows_its_last_scores(reference):
    last = json.loads((reference / "metrics.jsonl").read_text().splitlines()[-1])
    page = Page(reference)
    shown = {row[0]: (row[2], row[5]) for row in page.forgetting("loss")}
    scores = last["eval"].items()
    assert shown == {n: (f"{s['loss']:.3f}", f"{s['chance_loss']:.3f}") for n, s in scores}
    assert page.table("body/div[1]")[0][1:4] == ["60, finished", "1 layer of 32", "8 rows of 32"]


def test_forgetting_counts_from_the_best_since_the_objective_arrived(tmp_path):
    scores = {"a": {2: 0.6, 4: 0.9, 6: math.nan, 8: 0.7}, "b": {4: 0.99, 6: 0.55, 8: 0.8}}
    page = Page(write_run(tmp_path / "run", scores=scores))
    assert page.forgetting() == [
        ["a", "20.0", "70.0%", "69.0% to 72.0%", "90.0%", "4", "50.0%", "1,000"],
        ["b", "0.0", "80.0%", "79.0% to 82.0%", "80.0%", "8", "50.0%", "1,000"],
    ]
    assert page.forgetting("loss")[0] == ["a", "0.200", "0.300", "0.100", "4", "–", "1,000"]


def test_a_fall_from_a_lucky_guess_is_not_drawn_as_forgetting(tmp_path):
    page = Page(write_run(tmp_path / "run", scores={"a": {2: 0.505, 4: 0.4}, "b": {8: 0.52}}))
    assert ["never beat guessing" in row[1] for row in page.forgetting()] == [True, False]


def test_a_curve_lies_where_its_axes_say(tmp_path):
    page = Page(write_run(tmp_path / "run", scores={"a": {2: 0.6, 4: 0.9, 8: 0.7}}))
    plot = page.root.find(".//svg[@aria-label='Held-out accuracy of a']")
    y = {text.text: text.get("y") for text in plot.iter("text")}
    points = [point.split(",") for point in plot.find(".//polyline").get("points").split()]
    expected = [("25", y["60%"]), ("50", y["90%"]), ("100", y["70%"])]
    assert [(across, f"{down}%") for across, down in points] == expected
    assert plot.find("line[@class='chance']").get("y1") == y["50%"]
    assert [line.get("x1") for line in plot.findall("line[@class='boundary']")] == ["50%"]


def test_throughput_leaves_out_compiling(tmp_path):
    page = Page(write_run(tmp_path / "run"))
    assert page.table("body/section[h2='Throughput']") == [["run", "200", "–", "25.0%"]]
    assert page.table("body/div[1]")[0][-2:] == ["800", "0:01:04"]


@pytest.mark.parametrize("done", [0, 1, 3, 4, 7])
def test_a_run_in_progress(tmp_path, monkeypatch, done):
    monkeypatch.setattr(history, "_BLOCK_BYTES", 50)
    run = write_run(tmp_path / "run", scores={"a": {3: 0.5}, "b": {3: 0.9}}, done=done)
    if done:
        with (run / "metrics.jsonl").open("a") as file:
            file.write('{"step": 99, "sta')
    with folders.locked(run):
        page = Page(run)
    assert page.table("body/div[1]")[0][1] == f"{done} of 8"
    assert [row[0] for row in page.forgetting()] == (["a"] if done >= 3 else [])


def test_the_past_comes_from_the_metrics_and_the_rest_from_the_plan(tmp_path):
    plan = [{"a": 100}, {"a": 4, "b": 6}, {"new": 7}]
    page = Page(write_run(tmp_path / "run", [{"a": 3}, {"a": 1, "b": 2}], plan=plan))
    assert page.table("body/div[1]")[0][1] == "6 of 20"
    assert page.bars() == [
        "Stage 1: 3 of 3 steps",
        "Stage 2: 1 of 3 steps",
        "Stage 2: 3 of 7 steps to come",
        "Stage 2: 2 of 3 steps",
        "Stage 2: 4 of 7 steps to come",
        "Stage 3: 7 of 7 steps to come",
    ]


def test_unlike_runs_side_by_side(tmp_path):
    one = write_run(tmp_path / "one" / "run", scores={"a": {8: 0.6}})
    two = write_run(tmp_path / "two" / "run", [{"c+a": 20}], {"a": {20: 0.7}, "c": {10: 0.8}})
    page = Page(one, two, write_run(tmp_path / "idle", done=0), "one/run")
    assert [row[0] for row in page.table("body/div[1]")] == ["one/run", "two/run", "idle"]
    rows = [row[:2] for row in page.forgetting()]
    assert rows == [["a", "one/run"], ["a", "two/run"], ["c", "two/run"]]


def test_names_stay_text_and_the_page_needs_nothing_else(tmp_path):
    name = """<img src=x onerror="alert('名')"> &amp; <script>"""
    task = f"</title></svg>{name}"
    page = Page(write_run(tmp_path / name, [{task: 4}], {task: {4: 0.6}}))
    assert page.texts(".//h1") == [name]
    assert page.forgetting()[0][0] == task
    assert page.root.find(".//svg[@role='img']").get("aria-label").endswith(task)
    assert not {"img", "script", "link"} & {element.tag for element in page.root.iter()}
    assert "url(" not in page.html and "://" not in page.html


def test_a_long_curve_is_thinned_but_keeps_its_spikes(tmp_path):
    scores = dict.fromkeys(range(1, 5001), 0.6) | {1233: 0.9, 3777: 0.1}
    page = Page(write_run(tmp_path / "run", [{"a": 5000}], {"a": scores}))
    points = page.root.find(".//polyline").get("points").split()
    assert len({point.split(",")[1] for point in points}) == 3
    assert len(page.html) < 25_000


def test_only_a_report_is_replaced(tmp_path, capsys):
    run, out = write_run(tmp_path / "run"), tmp_path / "report.html"
    ernie_jax.report(write_run(tmp_path / "earlier"))
    assert capsys.readouterr().out == f"Wrote {out}\n"
    assert ernie_jax.report(run, out).read_text("utf-8").count("<h1>run</h1>") == 1
    out.write_text("<!doctype html>\nMine")
    for target, cause in ((out, "is not a report"), (run, "is a folder")):
        with pytest.raises(UserError, match=cause):
            ernie_jax.report(run, target)
    assert out.read_text() == "<!doctype html>\nMine"


@pytest.mark.parametrize(
    ("run", "cause"),
    [("absent", "does not exist"), (".", "is not a run"), ("run", "metrics.jsonl, line 2,")],
)
def test_mistakes_take_one_line(tmp_path, capsys, run, cause):
    with (write_run(tmp_path / "run", done=1) / "metrics.jsonl").open("a") as file:
        file.write("oops\n")
    with pytest.raises(SystemExit, match="2"):
        main(["report", run])
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message and not (tmp_path / "report.html").exists()


def test_the_command_works_in_a_bucket_without_jax_or_tensorflow(tmp_path):
    run = write_run(tmp_path / "run", scores={"a": {4: 0.875}})
    server = cloud_storage.Server()
    for path in run.iterdir():
        server.put(f"run/{path.name}", path.read_bytes())
    command = [sys.executable, "-X", "importtime", "-m", "ernie_jax", "report", "gs://bucket/run"]
    command += ["--out", "gs://bucket/page.html"]
    env = os.environ | cloud_storage.environment(server, tmp_path)
    ran = subprocess.run(command, capture_output=True, text=True, env=env)
    server.shutdown()
    assert ran.stdout == "Wrote gs://bucket/page.html\n"
    assert b"87.5%" in server.objects["page.html"][0]
    assert {"numpy", "jax", "tensorflow"} & set(ran.stderr.split()) == {"numpy"}
