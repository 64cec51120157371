"""Seeded documents whose structure is known, so that oracles need none of our annotation."""

import json
import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass

import ernie_jax
from tests import processes

NAMES = ["Ada Lovelace", "Bank of Norway", "Grace Brewster Hopper", "Lake Titicaca"]
PHRASES = ["carbon dioxide", "point blank range"]
MARKERS = {"However": 30, "Therefore": 8, "For example": 6, "Meanwhile": 6}
CHINESE_WORDS = """
    经济 发展 学校 学生 老师 历史 文化 科学 技术 研究 问题 方法 社会 城市 交通 医院 音乐 电影 图书馆
    计算机 大学 工程师 博物馆 环境 市场 公司 政府 新闻 天气 运动 朋友 家庭 食物 语言 世界 讨论 喜欢
""".split()
CHINESE_MARKERS = ["因此", "然而"]


@dataclass
class Document:
    title: str
    sentences: list[str]
    language: str

    @property
    def text(self):
        """Three sentences a paragraph."""
        space = " " if self.language == "en" else ""
        starts = range(0, len(self.sentences), 3)
        return "\n".join(space.join(self.sentences[i : i + 3]) for i in starts)


def _lexicon(rng, size):
    syllables = [c + v for c in "bdfgklmnprstvz" for v in "aeiou"]
    return sorted({"".join(rng.choices(syllables, k=rng.randint(3, 4))) for _ in range(size)})


WORDS = _lexicon(random.Random(0), 900)  # Those of `english`, with its default seed.


def english(count, seed=0):
    rng = random.Random(seed)
    lexicon, documents = _lexicon(rng, 900), []
    for _ in range(count):
        topic = rng.sample(lexicon, 25)
        sentences = []
        for _ in range(rng.choice([1, 2, 3, 4, 6, 12, 20, 30, 45])):
            size = rng.randint(5, 16)
            words = [
                rng.choice(rng.choice([topic, lexicon, ["the", "of", "with", "that"]]))
                for _ in range(size)
            ]
            if rng.random() < 0.4:
                words.insert(rng.randint(2, size - 1), rng.choice(NAMES + PHRASES))
            sentence = " ".join([rng.choice(lexicon), *words, rng.choice(lexicon)]) + "."
            if rng.random() < 0.2:
                sentence = f"{rng.choices([*MARKERS], MARKERS.values())[0]}, {sentence}"
            sentences.append(sentence[0].upper() + sentence[1:])
        documents.append(Document(" ".join(topic[:3]), sentences, "en"))
    return documents


def chinese(count, seed=0):
    rng, documents = random.Random(seed), []
    for _ in range(count):
        sentences = []
        for _ in range(rng.choice([3, 5, 10, 20])):
            marker = rng.choice(CHINESE_MARKERS) + "，" if rng.random() < 0.2 else ""
            sentences.append(marker + "".join(rng.sample(CHINESE_WORDS, rng.randint(7, 14))) + "。")
        documents.append(Document("".join(rng.sample(CHINESE_WORDS, 4)), sentences, "zh"))
    return documents


# A run of ERNIE's block that is over in seconds, with dropout and a head of each level.
BRIEF = {
    "EncoderConfig.block": "ernie",
    "EncoderConfig.layers": 1,
    "EncoderConfig.width": 32,
    "EncoderConfig.heads": 2,
    "EncoderConfig.dropout": 0.1,
    "Schedule.tasks": ["knowledge_masking", "sentence_distance+capitalization"],
    "TRAIN_STEPS": 60,
    "BATCH_SIZE": 8,
    "SEQ_LEN": 32,
    "CHECKPOINT_EVERY": 10,
    "Run.eval_batches": 1,
    "Run.use_seqio": False,
}
# Its second layer is local, with a window that even a sentence overruns.
MODERN = BRIEF | {"EncoderConfig.block": "modern", "EncoderConfig.layers": 2}
MODERN |= {"EncoderConfig.window": 4}
# Priming ties two heads to the neighbours, and DPT needs one that looks further.
DETECTING = {"Schedule.tasks": ["replaced_token"], "EncoderConfig.heads": 4}
DETECTING |= {"CHECKPOINT_EVERY": 1000, "Run.eval_batches": 16}


def write_json_lines(path, documents):
    rows = (
        {"text": d} if isinstance(d, str) else {"title": d.title, "text": d.text} for d in documents
    )
    path.write_text("".join(json.dumps(r, ensure_ascii=False) + "\n" for r in rows), "utf-8")
    return path


def prepare(inputs, out, workers=1, **settings):
    bindings = {f"CorpusSettings.{name}": value for name, value in settings.items()}
    return ernie_jax.prepare(inputs, out, workers=workers, gin_bindings=bindings, quiet=True)


def squeeze(text):
    """Text or pieces without spaces or case, so that the two compare."""
    return "".join(text).replace("▁", "").replace(" ", "").replace("\n", "").lower()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def command(*arguments):
    return [sys.executable, "-m", "ernie_jax", *map(str, arguments)]


def run(*arguments, env=None, cwd="."):
    """Runs a command in its own process. With `env`, that is a new interpreter and not a fork."""
    if env is None:
        return processes.run(command(*arguments), cwd)
    options = {"capture_output": True, "text": True, "timeout": 300, "cwd": cwd}
    return subprocess.run(command(*arguments), env=os.environ | env, **options)
