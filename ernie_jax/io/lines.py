"""Reading a local or remote file as lines of text, with or without compression."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from xopen import xopen

from ernie_jax.errors import UserError, is_access_error
from ernie_jax.io import files
from ernie_jax.io.text import clean, identity

MAX_CHARACTERS = 50_000_000
COMPRESSED = {".gz", ".gzip", ".bz2", ".xz", ".zst"}

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_SPREADSHEET = re.compile("PK\x03\x04|..?\x11.{1,3}\x1a")  # .xlsx or .ods; .xls, however decoded.


def suffix_of(path: Path) -> str:
    """Returns the file's suffix in lower case, ignoring a compression suffix such as `.gz`."""
    if path.suffix.lower() in COMPRESSED:
        path = path.with_suffix("")
    return path.suffix.lower()


def require_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except (LookupError, UnicodeError):
        raise UserError(f"--encoding {encoding!r} is not a known encoding.") from None


def read_lines(path: Path, encoding: str, whole: bool = True) -> Iterator[str]:
    """Yields lines with their ends. An overlong one is an error if `whole`, else it is split."""
    number = 1
    with (
        naming_damage(lambda: f"{path}, line {number}"),
        files.open_binary(path) as raw,
        # Bad bytes are kept until we know their line.
        xopen(raw, "rt", encoding=encoding, errors="surrogateescape", threads=0) as file,
    ):
        while line := file.readline(MAX_CHARACTERS + 1):
            if whole and len(line) > MAX_CHARACTERS:
                raise too_long(f"{path}, line {number}")
            if number == 1 and _SPREADSHEET.match(line):
                raise UserError(
                    f"{path} is a spreadsheet or a ZIP archive. Save the sheet as "
                    '"CSV UTF-8", or unpack the archive, and give that file.'
                )
            if "\0" in line or (not line.isascii() and _NOT_TEXT.search(line)):
                raise UserError(
                    f"{path}, line {number}: not {encoding} text (a bad byte or a NUL). "
                    "Name the file's encoding with --encoding."
                )
            yield line.lstrip("\ufeff")
            number += line[-1] == "\n"


def take(lines: Iterator[str], characters: int) -> list[str]:
    """Returns the next lines, up to and including the one that exceeds `characters` in total."""
    taken = []
    for line in lines:
        taken.append(line)
        if (characters := characters - len(line)) < 0:
            break
    return taken


def is_blank(line: str) -> bool:
    return not line[:1].isalnum() and not identity(clean(line))


def too_long(where: str, advice: str = "Split it.") -> UserError:
    return UserError(f"{where}: a document is longer than {MAX_CHARACTERS:,} characters. {advice}")


@contextmanager
def naming_damage(where: Callable[[], str]) -> Iterator[None]:
    """Turns any decoding error into a `UserError`: the libraries' errors have no common base."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or is_access_error(error):
            raise
        raise UserError(f"{where()}: cannot be read: {' '.join(str(error).split())}") from None
