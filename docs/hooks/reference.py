"""Griffe extensions, which prepare the docstrings for the API reference."""

import inspect
import re
import typing
from pathlib import Path
from types import NoneType, UnionType

import griffe

import trimtab
from trimtab.settings import Settings

_PROMISES = Path(__file__).parents[2] / "tests/interface/listing.txt"
_JOINT_ENTRY = re.compile(r"^    (\w+(?:, \w+)+):(.*(?:\n     .*)*)", re.MULTILINE)


def _settings_classes(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from _settings_classes(value)
        elif inspect.isclass(value) and issubclass(value, Settings):
            yield f"{module.__name__}.{name}".removeprefix("trimtab."), value


def _type(annotation):
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _type(parts[0])
    if origin is typing.Literal:
        return " | ".join(map(repr, parts))
    if origin in (typing.Union, UnionType):
        return " | ".join(map(_type, parts))
    if parts:
        return f"{origin.__name__}[{', '.join(map(_type, parts))}]"
    return {NoneType: "None", ...: "..."}.get(annotation) or annotation.__name__


def _default(value):
    if not isinstance(value, Settings):
        return repr(value)
    given = (f"{name}={_default(each)}" for name, each in value if name in value.model_fields_set)
    return f"{type(value).__name__}({', '.join(given)})"


def _sections(source):
    return source.docstring.parse("google", warnings=False) if source.docstring else []


def _descriptions(source):
    found = {}
    for each in reversed([source, *source.mro()]):
        found |= {name: a.docstring.value for name, a in each.attributes.items() if a.docstring}
        for section in _sections(each):
            if isinstance(section, griffe.DocstringSectionAttributes):
                found |= {entry.name: entry.description for entry in section.value}
    return found


def _table(kind, source):
    described, rows = _descriptions(source), []
    # A class's own fields come first.
    declared = (name for base in kind.__mro__ for name in inspect.get_annotations(base))
    for name in dict.fromkeys(name for name in declared if name in kind.model_fields):
        field = kind.model_fields[name]
        default = field.get_default(call_default_factory=True)
        row = griffe.DocstringParameter(
            name,
            annotation=_type(field.annotation),
            description=described.get(name, ""),
            value=None if field.is_required() else _default(default),
        )
        rows.append(row)
    return [griffe.DocstringSectionParameters(rows, title="Settings:")] if rows else []


class JointEntries(griffe.Extension):
    """Gives each name of an entry such as `low, high: The bounds.` an entry of its own."""

    def on_instance(self, *, obj, **_):
        def split(entry):
            return "\n".join(f"    {name}:{entry[2]}" for name in entry[1].split(", "))

        if obj.docstring:
            obj.docstring.value = _JOINT_ENTRY.sub(split, obj.docstring.value)


class SpecialMethods(griffe.Extension):
    """Hides those that tell a user nothing, such as `__repr__`."""

    def on_function_instance(self, *, func, **_):
        if func.is_special and func.name not in ("__call__", "__getitem__", "__iter__", "__len__"):
            func.public = False


class SettingsTables(griffe.Extension):
    """Shows each settings class as its users see it.

    One table has all the fields, with pydantic's types and defaults, and the descriptions from
    whichever base class declares them. Of the methods, only the promised ones are left.
    """

    def on_package(self, *, pkg, **_):
        promises, views = _PROMISES.read_text("utf-8"), []
        for name, kind in _settings_classes(trimtab):
            source = pkg.modules_collection[f"{kind.__module__}.{kind.__name__}"]
            promised = re.findall(rf"^tt\.{name}\.(\w+)", promises, re.MULTILINE)
            members = {key: each for key, each in source.all_members.items() if key in promised}
            text = [
                s for s in _sections(source) if s.kind != griffe.DocstringSectionKind.attributes
            ]
            views.append((source, members, text + _table(kind, source)))
        # Only now, since one class reads from another.
        for source, members, sections in views:
            source.bases, source.members = [], members
            source.docstring = source.docstring or griffe.Docstring("", parent=source)
            source.docstring.parsed = sections
