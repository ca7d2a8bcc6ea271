"""Read and write the plain data of config files."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, pairwise
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter

from trimtab.config.overrides import TOO_DEEP
from trimtab.errors import ConfigError, reason_of
from trimtab.files.text import decoded
from trimtab.settings import MOST_DEPTH
from trimtab.spaces.spec import KeyPath

_TAG = "tag:yaml.org,2002:"
_TYPED_SCALARS = {f"{_TAG}{name}" for name in ("null", "bool", "int", "float")}
_UNDECODED = "\ufffd"
# YAML allows a tab between tokens, and ruamel does not. Text that is pasted from a web page often
# has no-break spaces for its layout. Quoted text, comments and blocks are matched to be kept.
_LAYOUT = re.compile(
    r"""
      (?P<kept> (?<![^\s:,\[{]) (?: "(?:[^"\\]|\\.)*+" | '(?:[^']|'')*+' ) | (?<!\S) \#[^\n]*
        | (?<!\S) [|>][-+]? \n++ (?P<indent>[ ]++) [^\n]*+ (?: \n++ (?P=indent) [^\n]*+ )*+ )
    | (?<![ \t]) [ \t]++ (?=\#|$)
    | (?<=[:,-]) [ \t\xa0]++
    | ^ [ \xa0]++
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
# The largest real configs list a bound for each entry of a grid. These limits hold after aliases
# are expanded, since those can blow a small file up without bound.
_MOST_BYTES, _MOST_VALUES = 2**24, 1_000_000
# ruamel leaves some faults, such as an unknown version, to Python's own errors.
_PLAIN_FAULTS = (AssertionError, LookupError, TypeError, ValueError, OverflowError)
_LINE_WIDTH = 100


class ConfigFile:
    """A YAML 1.2 or JSON file as plain `data`, which remembers the line of each key."""

    def __init__(self, path: Path, data: dict[str, Any], lines: Mapping[KeyPath, int]) -> None:
        self.path = path
        self.data = data
        self._lines = lines

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        path = Path(path)
        reader = _Reader()
        try:
            data = reader.read(_text_of(path))
        except _Unreadable as error:
            raise _placed(path, error.line, error.reason) from None
        if data is None:
            raise ConfigError(f"{path}: the file holds no settings.")
        if not isinstance(data, dict):
            reason = f"expected `key: value` settings, got {data!r:.200}."
            raise _placed(path, reader.lines[()], reason)
        return cls(path, data, reader.lines)

    def line(self, path: KeyPath) -> int:
        """The line of the key at `path`, or else of the nearest key that encloses it."""
        while path not in self._lines:
            path = path[:-1]
        return self._lines[path]

    @contextmanager
    def located(self) -> Iterator[None]:
        """Start the message of a `ConfigError` from inside with the file and line."""
        try:
            yield
        except ConfigError as error:
            if str(error).startswith(f"{self.path}, line "):
                raise
            raise _placed(self.path, self.line(error.path), str(error)) from None


def _placed(path: Path, line: int, reason: str) -> ConfigError:
    return ConfigError(f"{path}, line {line}: {reason}")


def _text_of(path: Path) -> str:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except FileNotFoundError:
        raise ConfigError(f"{path}: no such config file.") from None
    except IsADirectoryError:
        raise ConfigError(f"{path}: this is a folder; name the config file in it.") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise ConfigError(f"{path}: cannot read the file: {reason_of(error)}.") from None
    if content.startswith(b"PK\x03\x04"):
        raise ConfigError(f"{path}: this is a zip file, such as a checkpoint, not a config file.")
    if len(content) > _MOST_BYTES:
        raise ConfigError(f"{path}: a config file may have at most {_MOST_BYTES >> 20} MiB.")
    # Bytes of another encoding do no harm in a comment. `_Reader` refuses them anywhere else.
    return decoded(io.BytesIO(content)).read()


def parse_value(text: str) -> Any:
    """One value as a config file would spell it, such as `3e-4` or `[64, 64]`."""
    try:
        return _Reader().read(text)
    except _Unreadable as error:
        raise ConfigError(error.reason) from None


class _Unreadable(Exception):
    def __init__(self, line: int, reason: str) -> None:
        self.line = line
        self.reason = reason


class _Extent(NamedTuple):
    values: int
    characters: int
    depth: int


class _Reader:
    """Turns YAML's node tree into dicts, lists and scalars, and never into anything else."""

    def __init__(self) -> None:
        self.lines: dict[KeyPath, int] = {}
        self._yaml = YAML(typ="safe", pure=True)
        self._extents: dict[int, _Extent] = {}

    def read(self, text: str) -> Any:
        text = _LAYOUT.sub(lambda found: found["kept"] or " " * len(found[0]), text)
        try:
            root = self._yaml.compose(text)
            if root is None:
                return None
            self._measure(root, 1)
            return self._value(root, ())
        except MarkedYAMLError as error:
            raise _syntax_error(error, text) from None
        except ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise _Unreadable(line, f"not text: found character #x{error.character:04x}.") from None
        except (YAMLError, *_PLAIN_FAULTS) as error:
            raise _Unreadable(1, f"not valid YAML: {error}.") from None
        except RecursionError:
            raise _Unreadable(1, TOO_DEEP) from None
        except MemoryError:
            raise _Unreadable(1, "reading it needs more memory than there is.") from None

    def _measure(self, node: Node, level: int) -> _Extent:
        """Refuse what would expand too far. What an alias names is measured only once."""
        if (extent := self._extents.get(id(node))) is None and level <= MOST_DEPTH:
            if isinstance(node, ScalarNode):
                return _Extent(1, len(node.value), 0)
            inner = chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
            parts = [_Extent(1, 0, 0), *(self._measure(item, level + 1) for item in inner)]
            values, characters, depths = zip(*parts, strict=True)
            extent = _Extent(sum(values), sum(characters), 1 + max(depths))
            self._extents[id(node)] = extent
        if extent is None or level + extent.depth - 1 > MOST_DEPTH:
            raise _Unreadable(_line(node), TOO_DEEP)
        if extent.values > _MOST_VALUES:
            raise _Unreadable(_line(node), f"the file expands to over {_MOST_VALUES:,} values.")
        if extent.characters > _MOST_BYTES:
            raise _Unreadable(_line(node), f"the file expands to over {_MOST_BYTES >> 20} MiB.")
        return extent

    def _value(self, node: Node, path: KeyPath) -> Any:
        self.lines.setdefault(path, _line(node))
        if not str(node.tag).startswith(_TAG) or "python/" in str(node.tag):
            raise _Unreadable(_line(node), f"a config takes no tags, got {str(node.tag)!r}.")
        if isinstance(node, MappingNode | SequenceNode) and node.flow_style:
            _check_commas(node)
        if isinstance(node, MappingNode):
            return self._mapping(node, path)
        if isinstance(node, SequenceNode):
            return [self._value(item, (*path, i)) for i, item in enumerate(node.value)]
        return self._scalar(node)

    def _mapping(self, node: MappingNode, path: KeyPath) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        sources: list[Node] = []
        for key_node, value_node in node.value:
            if key_node.tag == f"{_TAG}merge":
                many = isinstance(value_node, SequenceNode)
                sources += value_node.value if many else [value_node]
                continue
            key = self._scalar(key_node)
            if key in own:
                first = self.lines[*path, key]
                raise _Unreadable(_line(key_node), f"{key!r} is already set on line {first}.")
            self.lines.setdefault((*path, key), _line(key_node))
            own[key] = self._value(value_node, (*path, key))
        for source in sources:
            if not isinstance(source, MappingNode):
                raise _Unreadable(_line(source), "`<<` takes `key: value` settings.")
            own = self._value(source, path) | own
        return own

    def _scalar(self, node: Node) -> Any:
        if not isinstance(node, ScalarNode):
            raise _Unreadable(_line(node), "a key must be a name, not a list or a mapping.")
        if _UNDECODED in node.value:
            raise _Unreadable(_line(node), f"{node.value!r} is not UTF-8. Save the file as UTF-8.")
        if str(node.tag) not in _TYPED_SCALARS:  # A date, say, stays as it was written.
            # JSON spells a character beyond U+FFFF as two escapes.
            return node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        try:
            return self._yaml.constructor.construct_object(node)
        except (ValueError, LookupError):
            raise _Unreadable(_line(node), f"cannot read the value {node.value!r}.") from None


def _check_commas(node: Node) -> None:
    """In brackets, the comma of `1,024` or `0,05` would part one number into two."""
    is_mapping = isinstance(node, MappingNode)
    items = list(chain.from_iterable(node.value)) if is_mapping else node.value
    texts = [
        item.value if isinstance(item, ScalarNode) and not item.style else "" for item in items
    ]
    gaps = [after.start_mark.index - item.end_mark.index for item, after in pairwise(items)]
    for place, gap in enumerate(gaps):
        written = f"{texts[place]},{texts[place + 1]}"
        if gap != 1 or not re.fullmatch(r"[-+]?\d+,\d[\d.eE+-]*", written):
            continue
        if is_mapping:  # The rest of the number is a key without a value.
            is_parted = place % 2 and items[place + 2].value == ""
        else:
            is_grouped = len(set(gaps)) > 1 and re.fullmatch(r"-?[1-9],\d{3}", written)
            is_parted = is_grouped or re.search(r",0\d", written)
        if is_parted:
            cure = "Write a number without commas, and put a space after a comma between two."
            raise _Unreadable(_line(items[place]), f"{written} would be read as two values. {cure}")


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


def _syntax_error(error: MarkedYAMLError, text: str) -> _Unreadable:
    mark = error.problem_mark or error.context_mark
    lines = text.rstrip("\n").split("\n")
    line = min(mark.line, len(lines) - 1)
    if "\t" in lines[line][: mark.column + 1] and "\\t" in str(error.problem):
        return _Unreadable(line + 1, "YAML does not allow a tab here. Indent with spaces.")
    if "single document" in str(error.context):
        return _Unreadable(line + 1, "a second YAML document starts here; a config is one.")
    reason = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != mark.line:
        reason += f" ({error.context} from line {error.context_mark.line + 1})"
    if "mapping values" in str(error.problem):
        reason += ". Check the indentation, and that a space follows each key's colon"
    return _Unreadable(line + 1, f"{reason}.")


def dump_config(data: Mapping[str, Any]) -> str:
    """YAML that reads back as `data`: a line for each setting, with short nests inline."""
    yaml = YAML(pure=True)
    yaml.width = _LINE_WIDTH
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.Representer = _Representer
    text = io.StringIO()
    yaml.dump(_styled(data, ()), text)
    return text.getvalue()


class _Representer(RoundTripRepresenter):
    """Writes `null`, where the default leaves a blank that looks like a slip."""


_Representer.add_representer(type(None), SafeRepresenter.represent_none)


def _styled(value: Any, path: KeyPath) -> Any:
    styled: CommentedMap | CommentedSeq
    if isinstance(value, Mapping):
        styled = CommentedMap({key: _styled(item, (*path, key)) for key, item in value.items()})
        inline = path not in ((), ("algorithm",), ("run",)) and len(repr(value)) < _LINE_WIDTH - 20
    elif isinstance(value, list | tuple):
        styled = CommentedSeq(_styled(item, (*path, i)) for i, item in enumerate(value))
        inline = not any(isinstance(item, Mapping) for item in value)
    else:
        return value.tolist() if hasattr(value, "tolist") else value
    if inline:
        styled.fa.set_flow_style()
    return styled
