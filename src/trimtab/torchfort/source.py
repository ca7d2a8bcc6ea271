"""Reads a TorchFort file block by block, and collects what must be said about its keys."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, Generic, NamedTuple, TypeVar

from trimtab.config.config_file import ConfigFile
from trimtab.errors import ConfigError, nearest, suggest
from trimtab.settings import Settings
from trimtab.spaces.spec import KeyPath

Keys = TypeVar("Keys", bound=Settings, covariant=True)


class Topic(Enum):
    SIZES = "Layer sizes"
    DROPPED = "Not carried over"
    DIFFERENT = "Carried over, with a difference"


class Note(NamedTuple):
    topic: Topic
    line: int
    key: str
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Block(Generic[Keys]):
    """A block's `type`, and its `keys`, which lie at `path` under the names in `spelling`."""

    source: "Source"
    type: str
    keys: Keys
    path: KeyPath
    spelling: Mapping[str, str]

    def has(self, key: str) -> bool:
        return key in self.spelling

    def at(self, key: str) -> KeyPath:
        return (self.path[0], key) if key == "type" else (*self.path, self.spelling.get(key, key))

    def drop(self, key: str, why: str) -> None:
        self._note(Topic.DROPPED, key, why)

    def differs(self, key: str, how: str) -> None:
        self._note(Topic.DIFFERENT, key, how)

    def explain(self, key: str, how: str, *, is_warning: bool = False) -> None:
        self.source.note(Topic.SIZES, self.at(key), how, is_warning=is_warning)

    def _note(self, topic: Topic, key: str, text: str) -> None:
        if key != "type" and not self.has(key):
            text = f"It is not in the file, and is {getattr(self.keys, key)} by default. {text}"
        self.source.note(topic, self.at(key), text)


class Source:
    def __init__(self, file: ConfigFile) -> None:
        self._file = file
        self._asked_for: set[str] = set()
        self.notes: list[Note] = []

    def note(self, topic: Topic, path: KeyPath, text: str, *, is_warning: bool = False) -> None:
        key = ".".join(map(str, path))
        self.notes.append(Note(topic, self._file.line(path), key, text, is_warning))

    def has(self, name: str) -> bool:
        self._asked_for.add(name)
        return name in self._file.data

    def block(
        self,
        name: str,
        kinds: Mapping[str, type[Keys]] | type[Keys],
        *,
        also: Collection[str] = (),
    ) -> Block[Keys]:
        """A block of `type` and `parameters`. With one class for `kinds`, any type will do."""
        if not self.has(name):
            raise ConfigError(f"this block is required.{_nearest(name, self._file.data)}", (name,))
        data = self._section((name,))
        kind = str(data.get("type", "")).strip().lower()
        if isinstance(kinds, Mapping):
            if kind not in kinds:
                problem = f"unknown type {kind!r}" if kind else "a type is required"
                raise ConfigError(f"{problem}. {suggest(kind, kinds)}", (name, "type"))
            kinds = kinds[kind]
        for key in [key for key in data if key not in ("type", "parameters", *also)]:
            self.note(Topic.DROPPED, (name, key), "TorchFort reads keys only under `parameters`.")
        return self.flat((name, "parameters"), kinds, kind)

    def flat(self, path: tuple[str, ...], keys: type[Keys], kind: str = "") -> Block[Keys]:
        """The keys at `path`, in any case."""
        self._asked_for.add(path[0])
        data, fields = self._section(path), keys.model_fields
        spelling: dict[str, str] = {}
        for given in data:
            key = str(given).strip().lower()
            if key in spelling:
                raise ConfigError(f"this is already set, as {spelling[key]!r}.", (*path, given))
            if key in fields:
                spelling[key] = given
            else:
                unused = f"TorchFort makes no use of it here.{_nearest(key, fields)}"
                self.note(Topic.DROPPED, (*path, given), unused)
        try:
            parsed = keys.parse({key: data[given] for key, given in spelling.items()})
        except ConfigError as error:
            key, inner = str(error.path[0]), error.path[1:]
            hint = "" if key in spelling else _nearest(key, data.keys() - spelling.values())
            where = (*path, spelling.get(key, key), *inner)
            raise ConfigError(error.reason + hint, where) from None
        block = Block(self, kind, parsed, path, spelling)
        for key, given in spelling.items():
            if _is_written_as_real(value := getattr(parsed, key), data[given]):
                block.differs(
                    key,
                    f"It is taken as {list(value) if isinstance(value, tuple) else value}. "
                    "TorchFort reads an integer only up to its first non-digit, so 1e6 is 1 there.",
                )
        return block

    def _section(self, path: tuple[str, ...]) -> dict[Any, Any]:
        data: Any = self._file.data
        for depth, key in enumerate(path, 1):
            data = {} if data.get(key) is None else data[key]
            if not isinstance(data, dict):
                raise ConfigError(f"expected `key: value` settings, got {data!r}.", path[:depth])
        return data  # type: ignore[no-any-return]

    def drop_block(self, name: str, why: str) -> None:
        if self.has(name):
            inside = ", ".join(_leaf_keys(self._file.data[name]))
            self.note(Topic.DROPPED, (name,), f"{why} It holds {inside}." if inside else why)

    def drop_the_rest(self, algorithm: str) -> None:
        for name in [name for name in self._file.data if name not in self._asked_for]:
            hint = _nearest(name, self._asked_for - self._file.data.keys())
            self.drop_block(name, f"TorchFort's {algorithm} ignores this block.{hint}")


def _nearest(name: object, names: Iterable[object]) -> str:
    return f" Compare {near!r}." if (near := nearest(name, names)) else ""


def _is_written_as_real(value: Any, written: Any) -> bool:
    if isinstance(value, tuple):
        return isinstance(written, list) and any(isinstance(item, float) for item in written)
    return type(value) is int and isinstance(written, float)


def _leaf_keys(data: Any) -> list[str]:
    if not isinstance(data, dict):
        return []
    return [name for key, item in data.items() for name in _leaf_keys(item) or [str(key)]]


def tidy(number: float) -> float:
    """Without the dust of arithmetic: 1 - 0.99 is 0.01."""
    return float(f"{number:.10g}")
