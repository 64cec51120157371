"""Loading gin files and bindings into plain frozen settings. No other module uses gin."""

import dataclasses
import re
import sys
import traceback
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import gin

import ernie_jax
from ernie_jax.adapt.config import Methods
from ernie_jax.corpus.build.settings import CorpusSettings
from ernie_jax.data.objective import Objective
from ernie_jax.errors import UserError, did_you_mean
from ernie_jax.model.config import EncoderConfig
from ernie_jax.tasks.catalog import BUILT_IN
from ernie_jax.train.config import Layout, Optimizer, Run, Schedule
from ernie_jax.train.storage import config_record
from ernie_jax.train.storage.migrations import upgraded_gin

GinFiles = Sequence[str | Path]
# Gin statements such as "SEED = 1", or Python values by name.
Bindings = Sequence[str] | Mapping[str, Any]
# Each is a shipped file, or values by name. Values are bound as they are, and never parsed, since
# they may come from a model's or a run's files.
Defaults = Sequence[str | Mapping[str, Any]]

SHIPPED = Path(ernie_jax.__file__).parent / "configs"
_DEFAULTS = ("runs/pretrain.gin", "schedules/default.gin")

_PARTS = {"encoder": EncoderConfig, "schedule": Schedule, "optimizer": Optimizer, "layout": Layout}
_METHODS = typing.get_type_hints(Methods)
_CONFIGURABLE: dict[type, Callable[..., Any]] = {
    cls: gin.external_configurable(cls, module="ernie_jax")
    for cls in (CorpusSettings, Run, *_PARTS.values(), *_METHODS.values(), *BUILT_IN)
}
gin.add_config_file_search_path(str(SHIPPED))


class Settings(NamedTuple):
    corpus: CorpusSettings
    run: Run
    operative: str  # As gin text.


def load(files: GinFiles = (), bindings: Bindings = (), defaults: Defaults = ()) -> Settings:
    """Loads the shipped defaults, these `defaults`, the user's files and the bindings, in order."""
    gin.clear_config()
    for layer in (*_DEFAULTS, *defaults):
        if isinstance(layer, str):
            gin.parse_config_file(str(SHIPPED / layer))
        else:
            for name, value in layer.items():
                gin.bind_parameter(name if "." in name else f"%{name}", value)
    known = _macros()
    _parse_users(files, bindings)
    # Gin would take a misspelt macro as a new one, and the run would go on without it.
    for name in _macros() - known - set(re.findall(r"%(\w+)", gin.config_str())):
        raise UserError(f"Nothing uses the gin macro {name}.{did_you_mean(name, known)}")
    for name in re.findall(r"^\w+/[\w./]+(?= = )", gin.config_str(), re.MULTILINE):
        if f"@{name.rpartition('.')[0]}" not in gin.config_str():
            raise UserError(f"Nothing uses the scoped gin binding {name}.")
    run = _build(Run, **{name: _build(cls) for name, cls in _PARTS.items()})
    run = dataclasses.replace(run, objectives=(*map(_build, BUILT_IN), *run.objectives))
    return Settings(_build(CorpusSettings), run, gin.operative_config_str())


def load_methods() -> tuple[Methods, str]:
    """Returns the adaptation methods' settings and the operative config. Call `load` first."""
    methods = Methods(**{name: _build(cls) for name, cls in _METHODS.items()})
    return methods, gin.operative_config_str()


def given_names(files: GinFiles, bindings: Bindings) -> set[str]:
    """Returns the names that the user has set, using a setting's macro if it has one."""
    gin.clear_config()
    _parse_users(files, bindings)
    macros = dict(re.findall(r"^(\S+) = %(\w+)$", (SHIPPED / _DEFAULTS[0]).read_text(), re.M))
    return {macros.get(n, n) for n in re.findall(r"^([\w./]+) = ", gin.config_str(), re.M)}


def listed(files: GinFiles) -> list[str | Path]:
    return [files] if isinstance(files, str | Path) else list(files)


def for_resuming(files: GinFiles) -> GinFiles:
    """Drops a shipped model file that no longer exists, since a run stores its model's shape."""
    return [f for f in listed(files) if exists(f) or Path(f).parent != Path("models")]


def exists(file: str | Path) -> bool:
    return Path(file).is_file() or (SHIPPED / file).is_file()


def values_of(cls: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Converts stored fields of a settings class to gin bindings."""
    fields = {field.name for field in dataclasses.fields(cls)}
    for name in values.keys() - fields:
        raise UserError(f"The model or run sets {name!r}, which {cls.__name__} does not have.")
    return {f"{cls.__name__}.{name}": value for name, value in values.items()}


def _parse_users(files: GinFiles, bindings: Bindings) -> None:
    if isinstance(bindings, Mapping):
        for name in (name for name in bindings if not re.fullmatch(r"[\w./]+", name)):
            raise UserError(f"{name!r} is not the name of a gin setting.")
        bindings = [f"{name} = {value!r}" for name, value in bindings.items()]
    for file in listed(files):
        with _importing_from((path := _find(file)).parent):
            if path.name == config_record.FILE:  # It may be that of an earlier version's run.
                _parse(gin.parse_config, upgraded_gin(path.read_text("utf-8")), str(file))
            else:
                _parse(gin.parse_config_file, str(path), str(file))
    for binding in [bindings] if isinstance(bindings, str) else bindings:
        with _importing_from(Path()):
            _parse(gin.parse_config, binding, f"--gin.{binding}")


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Lets gin's `import` find a user's module beside the file that names it."""
    sys.path.append(place := str(folder.resolve()))
    try:
        yield
    finally:
        sys.path.remove(place)


def _find(file: str | Path) -> Path:
    if exists(file):
        return Path(file) if Path(file).is_file() else SHIPPED / file
    near = [*_shipped(), *map(str, Path(file).parent.glob("*.gin"))]
    raise UserError(f"There is no gin file {file}.{did_you_mean(str(file), near)}")


def _parse(parse: Callable[[str], Any], what: str, where: str) -> None:
    try:
        parse(what)
    except Exception as error:  # Gin passes on whatever its tokenizer or an import raises.
        reason = str(error).splitlines()[0].rstrip(".")
        reason = re.sub(r"malformed node or string.*", "not a Python literal", reason)
        if place := _in_users_module(error):
            raise UserError(f"{place}: {type(error).__name__}: {reason}.") from None
        line = getattr(error, "lineno", None) or "".join(
            re.findall(r", line (\d+)", str(error))[:1]
        )
        if line and not where.startswith("--"):
            where += f", line {line}"
        hint = " Strings need quotes." if isinstance(error, SyntaxError) else ""
        classes = [*_CONFIGURABLE, *Objective.__subclasses__()]
        names = [f.name for cls in classes for f in dataclasses.fields(cls)]
        names += [cls.__name__ for cls in classes]
        if isinstance(error, ImportError):
            names = [path.stem for path in Path(sys.path[-1]).glob("*.py")]
        elif isinstance(error, OSError):
            names = _shipped()
        if quoted := re.findall(
            r"(?:(?:named|matching|reference) '@?|open file: )([\w./]*\w)", reason
        ):
            hint = did_you_mean(quoted[0], names)
        raise UserError(f"{where}: {reason}.{hint}") from None


def _in_users_module(error: Exception) -> str | None:
    """Returns the file and line at which a user's module failed when gin imported it."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    own = (
        p for p in places[::-1] if p[0].endswith(".py") and str(Path(p[0]).parent) == sys.path[-1]
    )
    return next((f"{file}, line {line}" for file, line in own), None)


def _shipped() -> list[str]:
    return [str(path.relative_to(SHIPPED)) for path in SHIPPED.glob("*/*.gin")]


def _macros() -> set[str]:
    return set(re.findall(r"^(\w+) = ", gin.config_str(), re.MULTILINE))


def _build(cls: type, **given: Any) -> Any:
    try:
        values = gin.get_bindings(f"ernie_jax.{cls.__name__}")
    except TypeError as error:
        macro = "".join(re.findall(r"in scope '(\w+)'", str(error))[:1])
        raise UserError(f"The gin macro %{macro} has no value.") from None
    except RecursionError:
        raise UserError("A gin macro is defined by itself.") from None
    hints = typing.get_type_hints(cls)
    for name, value in values.items():
        if not _fits(value, hints[name]):
            wanted = re.sub(r"[\w.]+\.|<class '|'>", "", str(hints[name]))
            raise UserError(f"{cls.__name__}.{name} must be {wanted}; got {value!r}.")
    try:
        return _CONFIGURABLE[cls](**{k: v for k, v in given.items() if k not in values})
    except UserError as error:
        # Gin adds lines about the call, which say nothing to the user.
        raise UserError(str(error).splitlines()[0]) from None


def _fits(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is types.UnionType:
        return any(_fits(value, argument) for argument in arguments)
    if origin is Sequence:
        return isinstance(value, list | tuple) and all(_fits(v, arguments[0]) for v in value)
    if origin is Mapping:
        return isinstance(value, dict) and all(
            _fits(k, arguments[0]) and _fits(v, arguments[1]) for k, v in value.items()
        )
    return isinstance(value, int | float if hint is float else hint)
