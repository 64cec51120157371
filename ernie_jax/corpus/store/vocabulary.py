"""A tokenizer and the ids of its special tokens, stored in Hugging Face's format."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import AddedToken, Tokenizer, pre_tokenizers, processors

from ernie_jax.errors import UserError
from ernie_jax.io import files

SPECIALS = {
    "pad": ("[PAD]", "<pad>"),
    "unk": ("[UNK]", "<unk>"),
    "cls": ("[CLS]", "<s>"),
    "sep": ("[SEP]", "</s>"),
    "mask": ("[MASK]", "<mask>"),
}
FILE, CONFIG = "tokenizer.json", "tokenizer_config.json"
_PREFIX_SPACE_STEPS = [pre_tokenizers.Metaspace, pre_tokenizers.ByteLevel]


@dataclass(frozen=True)
class Vocabulary:
    definition: str  # The text of tokenizer.json.

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled Tokenizer forgets `encode_special_tokens`.
        return Vocabulary, (self.definition,)

    @classmethod
    def of(cls, tokenizer: Tokenizer, name: str) -> "Vocabulary":
        """Configures a tokenizer to add special tokens as our training examples have them."""
        specials = {role: _special(tokenizer, role, name) for role in SPECIALS}
        known = _special_tokens(tokenizer)
        tokenizer.add_special_tokens([piece for piece in specials.values() if piece not in known])
        tokenizer.no_truncation()
        tokenizer.no_padding()
        byte_level = isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel)
        if byte_level and specials["cls"] == "<s>":
            # RoBERTa-style tokenizers get a prefix space; stored corpora and runs depend on it.
            # ByteLevel's own option would also put a space after each mask.
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
                [
                    pre_tokenizers.Metaspace(" ", prepend_scheme="first", split=False),
                    pre_tokenizers.ByteLevel(add_prefix_space=False),
                ]
            )
            # A masked word's token includes the space before it.
            tokenizer.add_special_tokens([AddedToken(specials["mask"], lstrip=True, special=True)])
        first, end = specials["cls"], specials["sep"]
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{first} $A {end}",
            pair=f"{first} $A {end} $B:1 {end}:1",
            special_tokens=[(piece, tokenizer.token_to_id(piece)) for piece in (first, end)],
        )
        return cls(tokenizer.to_str())

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        """Loads the vocabulary of a corpus or a run."""
        content = files.read_bytes(folder / FILE)
        try:
            vocabulary = cls(content.decode())
            _ = vocabulary.tokenizer
        except Exception as error:  # `tokenizers` raises a bare `Exception`.
            raise UserError(f"{folder / FILE} is damaged: {error}") from None
        return vocabulary

    def save(self, folder: Path, longest: int | None = None, *, token_types: bool = True) -> None:
        """Writes the files. `token_types` says whether the model takes `token_type_ids`."""
        files.write_text(folder / FILE, self.definition)
        config: dict[str, Any] = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", *["token_type_ids"] * token_types, "attention_mask"],
            **{f"{role}_token": self.pieces[id] for role, id in self.special.items()},
        }
        if longest:
            config["model_max_length"] = longest
        files.write_json(folder / CONFIG, config)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """A tokenizer that reads a literal "[MASK]" as text but matches user-added tokens."""
        tokenizer = Tokenizer.from_str(self.definition)
        control = {_special(tokenizer, role, "") for role in SPECIALS}
        if _special_tokens(tokenizer) - control:
            config = json.loads(self.definition)
            for token in config["added_tokens"]:
                token["special"] = token["content"] in control
            tokenizer = Tokenizer.from_str(json.dumps(config))
        tokenizer.encode_special_tokens = True
        return tokenizer

    @cached_property
    def added(self) -> list[AddedToken]:
        """The tokens that are matched in a text before it is split into words."""
        by_id = self.tokenizer.get_added_tokens_decoder()
        return [token for _, token in sorted(by_id.items()) if not token.special]

    @cached_property
    def keeps_line_ends(self) -> bool:
        """Whether a corpus's token ids tell a line end from a space, as ModernBERT's do."""
        return not self.single_spaced and self.encode("a.\nThe") != self.encode("a. The")

    @cached_property
    def single_spaced(self) -> bool:
        """Whether white space is collapsed before encoding, so that all sentences start alike."""
        steps: Any = self.tokenizer.pre_tokenizer
        is_sequence = isinstance(steps, pre_tokenizers.Sequence)
        return is_sequence and list(map(type, steps)) == _PREFIX_SPACE_STEPS

    @cached_property
    def pieces(self) -> list[str]:
        by_id = {id: piece for piece, id in self.tokenizer.get_vocab().items()}
        return [by_id.get(id, "") for id in range(max(by_id) + 1)]

    @cached_property
    def special(self) -> dict[str, int]:
        return {role: self.pieces.index(_special(self.tokenizer, role, "")) for role in SPECIALS}

    @cached_property
    def ordinary(self) -> NDArray[np.int32]:
        """The ids of all tokens that are not special."""
        added = json.loads(self.definition)["added_tokens"]
        special = [token["id"] for token in added if token["special"]]
        return np.setdiff1d(np.arange(len(self.pieces)), special).astype(np.int32)

    @cached_property
    def cased(self) -> bool:
        normalizer = self.tokenizer.normalizer
        return normalizer is None or "A" in normalizer.normalize_str("A")

    def encodes_as(self, other: "Vocabulary") -> bool:
        return self._rules == other._rules

    @cached_property
    def _rules(self) -> Any:
        """The settings that determine the ids, serialized anew so that versions compare equal."""
        config = json.loads(self.tokenizer.to_str())
        model = {key: value for key, value in config["model"].items() if value}
        added = [token for token in config["added_tokens"] if not token["special"]]
        return self.pieces, config["normalizer"], config["pre_tokenizer"], model, added

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False).ids
        return ids


def _special_tokens(tokenizer: Tokenizer) -> set[str]:
    return {t.content for t in tokenizer.get_added_tokens_decoder().values() if t.special}


def _special(tokenizer: Tokenizer, role: str, name: str) -> str:
    # If both spellings exist, the one with the higher id was added by a user.
    ids = {id: p for p in SPECIALS[role] if (id := tokenizer.token_to_id(p)) is not None}
    if ids:
        return ids[min(ids)]
    raise UserError(f"The tokenizer {name} has no {SPECIALS[role][0]} piece; use an encoder's.")
