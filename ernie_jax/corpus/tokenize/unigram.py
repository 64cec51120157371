"""Training a SentencePiece unigram vocabulary, for use in the tokenizer that we export."""

import io
import re
import string
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from ernie_jax.corpus.annotate.words import Text, Words
from ernie_jax.corpus.store.vocabulary import SPECIALS, Vocabulary
from ernie_jax.errors import UserError
from ernie_jax.io.text import INVISIBLE

SMALLEST = 400  # The special tokens, 256 bytes, ASCII, and a small margin.
LARGEST = 1_000_000

_WORD_START = "▁"
_CHINESE_STOP = "[。！？]+[”’」』）]*"
_MAX_WORD_LENGTH = 64
_MAX_PIECE_LENGTH = 16
# The trainer's sums depend on how it divides the work, so this must not vary with the machine.
_THREADS = 8


def train_vocabulary(text: Text, words: Words, size: int, cased: bool) -> Vocabulary:
    """Trains a vocabulary of at most `size` tokens, none of which spans two words."""
    if not SMALLEST <= size <= LARGEST:
        raise UserError(f"--vocab-size must be from {SMALLEST} to {LARGEST:,}; got {size}.")
    normalizer = normalizers.Sequence(
        [
            normalizers.Replace(Regex(f"[{_escape(INVISIBLE)}]"), ""),
            normalizers.NFC(),
            *([] if cased else [normalizers.Lowercase()]),
        ]
    )
    counts: Counter[str] = Counter()
    for word, count in _count_words(text, words).items():
        counts[normalizer.normalize_str(word)] += count
    ascii_text = string.punctuation + string.digits + string.ascii_lowercase
    pieces = _train(counts, size, ascii_text + (string.ascii_uppercase if cased else ""))
    tokenizer = Tokenizer(models.Unigram(pieces, list(SPECIALS).index("unk"), byte_fallback=True))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.WhitespaceSplit(),
            # All sentences must start alike, or tokens would reveal which began its paragraph.
            pre_tokenizers.Split(Regex(_CHINESE_STOP), "merged_with_previous"),
            pre_tokenizers.Metaspace(_WORD_START, "always"),
            # This split keeps plain text from spelling a special token or a byte token.
            pre_tokenizers.Split(Regex(r"(?<=[A-Z])\]|(?<=0x..)>"), "isolated"),
        ]
    )
    tokenizer.decoder = decoders.Sequence(
        [decoders.ByteFallback(), decoders.Metaspace(_WORD_START, "always")]
    )
    return Vocabulary.of(tokenizer, "trained")


def _escape(characters: str) -> str:
    return "".join(c if c == "-" else f"\\x{{{ord(c):x}}}" for c in characters)


def _count_words(text: Text, words: Words) -> Counter[str]:
    """Counts words as the tokenizer sees them: prefixed after a space or a Chinese full stop."""
    opens = words.starts != np.roll(words.ends, 1)
    opens |= np.isin(words.starts, [stop.end() for stop in re.finditer(_CHINESE_STOP, text.string)])
    ends = np.minimum(words.ends, words.starts + _MAX_WORD_LENGTH)
    spans = zip(opens.tolist(), words.starts.tolist(), ends.tolist(), strict=True)
    return Counter(_WORD_START * marked + text.string[a:b] for marked, a, b in spans)


def _candidates(words: Counter[str], size: int) -> Counter[str]:
    """Returns the seed pieces: words, their prefixes and suffixes, and short inner substrings.

    The trainer's own search ignores the counts of a table, and misses many whole words.
    """
    pieces: Counter[str] = Counter()
    for word, count in words.items():
        ends = range(2, min(len(word), _MAX_PIECE_LENGTH) + 1)
        middles = [word[i : i + n] for n in (2, 3) for i in range(1, len(word) - n)]
        for piece in {*(word[:n] for n in ends), *(word[-n:] for n in ends), *middles}:
            pieces[piece] += count
    ranked = sorted((-count * len(piece), piece) for piece, count in pieces.items() if count > 1)
    return Counter({_WORD_START: 1} | {piece: -score for score, piece in ranked[: 8 * size]})


def _write_table(table: Counter[str], path: Path) -> str:
    path.write_text("".join(f"{w}\t{n}\n" for w, n in sorted(table.items())), encoding="utf-8")
    return str(path)


def _train(counts: Counter[str], size: int, required: str) -> list[tuple[str, float]]:
    import sentencepiece

    letters: Counter[str] = Counter()
    for word, count in counts.items():
        for letter in word:
            letters[letter] += count
    # Rarer letters fall back to bytes. Half of the free entries are kept for longer tokens.
    max_letters = len(required) + (size - SMALLEST) // 2
    common = [letter for letter, count in letters.most_common(max_letters) if count > 1]
    alphabet = set(list(dict.fromkeys([_WORD_START, *required, *common]))[: max_letters + 1])
    table = Counter(alphabet)
    for word, count in counts.items():
        for run in "".join(c if c in alphabet else " " for c in word).split():
            table[run] += count
    model = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder:
        sentencepiece.SentencePieceTrainer.train(
            input=_write_table(table, Path(folder) / "words.tsv"),
            input_format="tsv",
            seed_sentencepieces_file=_write_table(_candidates(table, size), Path(folder) / "seeds"),
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            byte_fallback=True,
            normalization_rule_name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            split_by_unicode_script=False,
            pad_id=0,
            unk_id=1,
            bos_id=-1,
            eos_id=-1,
            pad_piece=SPECIALS["pad"][0],
            unk_piece=SPECIALS["unk"][0],
            control_symbols=[SPECIALS[role][0] for role in ("cls", "sep", "mask")],
            num_threads=_THREADS,
            minloglevel=2,
        )
    trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [(trained.id_to_piece(id), trained.get_score(id)) for id in range(len(trained))]
