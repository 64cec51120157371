"""Loading a pretrained tokenizer from `tokenizer.json`, or from the legacy vocabulary files."""

import io
import json

import msgspec
from tokenizers import AddedToken, BertWordPieceTokenizer, ByteLevelBPETokenizer, Tokenizer
from tokenizers.normalizers import BertNormalizer

from ernie_jax.corpus.store.vocabulary import CONFIG, FILE, Vocabulary
from ernie_jax.errors import UserError, explain
from ernie_jax.io import files, stored
from ernie_jax.io.model_files import ModelFiles

_PLAIN_CLASSES = ("Bert", "DistilBert", "Electra", "Ernie", "Roberta")
# transformers uses these classes' tokenizer.json unchanged, whatever the settings say.
_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")


class _Token(msgspec.Struct):
    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool | None = None
    special: bool = False

    def added(self) -> AddedToken:
        flags = msgspec.structs.asdict(self)
        return AddedToken(**{name: value for name, value in flags.items() if value is not None})


class _Settings(msgspec.Struct):
    """The settings in tokenizer_config.json and special_tokens_map.json that affect the ids."""

    tokenizer_class: str | None = None
    do_lower_case: bool | None = None
    strip_accents: bool | None | msgspec.UnsetType = msgspec.UNSET
    tokenize_chinese_chars: bool | None = None
    added_tokens_decoder: dict[str, _Token] | None = None
    additional_special_tokens: list[str | _Token] | None = None
    extra_special_tokens: list[str | _Token] | dict[str, str | _Token] | None = None

    @property
    def special(self) -> list[str]:
        extra = self.extra_special_tokens or self.additional_special_tokens or []
        tokens = extra.values() if isinstance(extra, dict) else extra
        return [token if isinstance(token, str) else token.content for token in tokens]


def load_vocabulary(model: ModelFiles) -> Vocabulary:
    try:
        tokenizer = _read(model)
    except Exception as error:  # `tokenizers` raises a bare `Exception`.
        if explain(error):
            raise
        raise UserError(f"The tokenizer of {model.name} cannot be read: {error}") from None
    return Vocabulary.of(tokenizer, model.name)


def _read(model: ModelFiles) -> Tokenizer:
    """Loads the tokenizer, and configures it as transformers would."""
    settings = _settings(model, CONFIG)
    path = model.find(FILE)
    tokenizer = (
        Tokenizer.from_buffer(files.read_bytes(path)) if path else _read_legacy(model, settings)
    )
    normalizer = tokenizer.normalizer
    if isinstance(normalizer, BertNormalizer) and settings.tokenizer_class not in _GENERIC_CLASSES:
        if settings.do_lower_case is not None:
            normalizer.lowercase = settings.do_lower_case
        if settings.strip_accents is not msgspec.UNSET:
            normalizer.strip_accents = settings.strip_accents
        if settings.tokenize_chinese_chars is not None:
            normalizer.handle_chinese_chars = settings.tokenize_chinese_chars
    for token in _added_tokens(model, settings, tokenizer):
        tokenizer.add_tokens([token.added()])
    return tokenizer


def _settings(model: ModelFiles, file: str) -> _Settings:
    return stored.convert(model.settings(file), _Settings, f"{model.name}/{file}")


def _added_tokens(model: ModelFiles, settings: _Settings, tokenizer: Tokenizer) -> list[_Token]:
    """Returns the tokens that the files beside tokenizer.json add or change, sorted by id."""
    special = settings.special
    known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    if settings.added_tokens_decoder is not None:
        by_id = {int(id): token for id, token in settings.added_tokens_decoder.items()}
    else:
        special += _settings(model, "special_tokens_map.json").special
        path = model.find("added_tokens.json")
        ids = stored.read(path, dict[str, stored.Count]) if path else {}
        by_id = {id: _Token(t, special=t in special) for t, id in ids.items() if t not in known}
    known |= {token.content for token in by_id.values()}
    named = [_Token(piece, special=True) for piece in special if piece not in known]
    return [by_id[id] for id in sorted(by_id)] + named


def _read_legacy(model: ModelFiles, settings: _Settings) -> Tokenizer:
    kind = settings.tokenizer_class or "BertTokenizer"
    if kind.removesuffix("Fast").removesuffix("Tokenizer") not in _PLAIN_CLASSES:
        raise UserError(
            f"{model.name} has a {kind} and no {FILE}, so we cannot tokenize as it does."
        )
    if tokens := _lines(model, "vocab.txt"):
        # Old folders seldom record the case. Uncased vocabularies have capitals only in specials.
        uncased = sum(t != t.lower() and t[0] != "[" for t in tokens) < len(tokens) / 100
        legacy = BertWordPieceTokenizer({t: id for id, t in enumerate(tokens)}, lowercase=uncased)
    elif (merges := _lines(model, "merges.txt")) and (path := model.find("vocab.json")):
        pairs = [tuple(line.split(" ")) for line in merges if line and line[:8] != "#version"]
        legacy = ByteLevelBPETokenizer(json.loads(files.read_bytes(path)), pairs)
    else:
        raise model.missing_error(f"has no {FILE}, vocab.txt, or vocab.json and merges.txt")
    return Tokenizer.from_str(legacy.to_str())


def _lines(model: ModelFiles, file: str) -> list[str]:
    content = files.read_bytes(path) if (path := model.find(file)) else b""
    # Not `splitlines`: some tokens are characters that it treats as line ends.
    return [line.rstrip("\n") for line in io.TextIOWrapper(io.BytesIO(content), "utf-8-sig")]
