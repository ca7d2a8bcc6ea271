"""The public interface as text. After adding to it, run `python tests/interface/listing.py`.

Each line of listing.txt is a promise: a name, or indented under it one fact about that name.
"""

import dataclasses
import inspect
import json
import re
import sys
import typing
from functools import cached_property
from pathlib import Path

import gymnasium
import typer

import trimtab as tt
from trimtab.algorithms.registry import NAMES, find_algorithm
from trimtab.cli import app
from trimtab.config.config import Config
from trimtab.config.run_settings import RunSettings
from trimtab.settings import Settings
from trimtab.spaces import description
from trimtab.team.config import Member, TeamSettings

LISTING = Path(__file__).with_name("listing.txt")
NATIVE = Path(tt.__file__).parent / "native"
MODULES = ("spaces", "schedules", "encoders", "extend", "export")
# The methods of an algorithm that are promised.
TO_EXTEND = {"act", "action_values", "discount", "loss", "parts", "q_value", "replace", "value"}
TO_EXTEND |= {"sequence", "lead_in", "lookahead"}
LISTED_AT_FIRST = {"_network", "_leaves"}
SECTIONS = {"": Config, "run": RunSettings, "team": TeamSettings, "team.agents": Member}


def shown(value):
    if isinstance(value, Settings):
        given = ", ".join(f"{k}={shown(v)}" for k, v in value if k in value.model_fields_set)
        return f"{type(value).__name__}({given})"
    return getattr(value, "__name__", None) or repr(value)


def arguments(function):
    parameters = inspect.signature(function).parameters.values()
    for place, each in enumerate((p for p in parameters if p.name not in ("self", "cls")), 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield "*arguments" if each.kind == each.VAR_POSITIONAL else "**options"
        else:
            name = each.name if each.kind == each.KEYWORD_ONLY else f"{place}. {each.name}"
            required = each.default is each.empty
            yield f"{name} (required)" if required else f"{name} = {shown(each.default)}"


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    return [choice for part in typing.get_args(annotation) for choice in choices(part)]


def fields(kind):
    for name, field in kind.model_fields.items():
        default = field.get_default(call_default_factory=True)
        yield f"{name} (required)" if field.is_required() else f"{name} = {shown(default)}"
        if len(allowed := choices(field.annotation)) > 1:
            yield from (f"{name} may be {json.dumps(choice)}" for choice in allowed)


def ours(value):
    return getattr(value, "__module__", "").startswith("trimtab")


def of_class(name, kind):
    if issubclass(kind, Exception):
        yield name, [f"is a {base.__name__}" for base in kind.__mro__[1:-3]]
        return
    if issubclass(kind, Settings):
        yield name, list(fields(kind))
        if kind is not tt.Algorithm and not name.startswith("tt.extend"):
            return
    elif dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        yield name, [f"has {n}" for n in names if not n.startswith("_") or n in LISTED_AT_FIRST]
    elif issubclass(kind, tuple):
        yield name, list(arguments(kind))
    else:
        # Users get these from calls, and never build them.
        built = kind not in (tt.Policy, tt.Store) and ours(kind.__init__)
        yield name, list(arguments(kind)) if built else []
    for key, member in inspect.getmembers_static(kind):
        if issubclass(kind, Settings) and key not in TO_EXTEND:
            continue
        function = getattr(member, "__func__", None) or getattr(member, "fget", member)
        function = member.func if isinstance(member, cached_property) else function
        if inspect.isfunction(function) and ours(function) and not key.startswith("_"):
            is_property = isinstance(member, property | cached_property)
            yield f"{name}.{key}" + "()" * (not is_property), list(arguments(function))


def python():
    modules = {"tt": tt} | {f"tt.{name}": getattr(tt, name) for name in MODULES}
    for prefix, module in modules.items():
        for key in sorted(module.__all__):
            name, value = f"{prefix}.{key}", getattr(module, key)
            if inspect.isclass(value) and ours(value):
                yield from of_class(name, value)
            elif inspect.isfunction(value):
                yield f"{name}()", list(arguments(value))
            else:
                yield name, []
    for kind in (tt.data.store.Episode, tt.data.store.Window):
        yield from of_class(f"a store's {kind.__name__}", kind)
    yield "environments", [name for name in gymnasium.registry if name.startswith("trimtab/")]


def commands():
    group = typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        facts = []
        for place, each in enumerate(command.params, 1):
            is_argument = each.param_type_name == "argument"
            state = "(required)" if each.required else f"= {shown(each.default)}"
            names = [f"{place}. {each.name.upper()}"] if is_argument else each.opts
            facts += [f"{flag} {state}" for flag in names] + list(each.secondary_opts)
        yield f"trimtab {name}".strip(), facts


def config():
    """An algorithm's, encoder's or schedule's keys are the fields of its class, above."""
    for section, kind in SECTIONS.items():
        yield f"config {section}".strip(), list(fields(kind))
    yield "config algorithm.name", [f"{n} is tt.{find_algorithm(n).__name__}" for n in NAMES]
    for kind, keys in description._KINDS.items():
        yield f"config space {kind}", list(keys)


def c_header():
    text = re.sub(r"/\*.*?\*/", "", (NATIVE / "c/trimtab.h").read_text(), flags=re.DOTALL)
    for macro in re.findall(r"^#define (TRIMTAB_(?!API|H\b).*)", text, re.MULTILINE):
        yield f"C #define {macro.strip()}", []
    text = " ".join(re.sub(r"^#.*", "", text, flags=re.MULTILINE).split())
    for constant in re.findall(r"TRIMTAB_\w+ = (?:\w+\(.*?\)|[^,} ]+)", text):
        yield f"C {constant}", []
    # Any change to these breaks a compiled program, so each is one promise.
    for declared in re.findall(r"typedef [^;{]*(?:\{.*?\})?[^;]*;|(?<=TRIMTAB_API )[^;]*;", text):
        yield "C " + re.sub(r" ([,)])", r"\1", declared), []


def fortran():
    sources = (NATIVE / f"fortran/{name}.f90" for name in ("trimtab", "trimtab_arrays"))
    module, helpers = (
        re.sub(r"&\s+", "", re.sub(r"!.*", "", path.read_text())) for path in sources
    )
    procedures = {}
    for name in re.findall(r"\w+", " ".join(re.findall(r"public :: (.*)", module))):
        procedures[name] = name
    for kind, body in re.findall(r"type :: (\w+)(.*?)end type", module, re.DOTALL):
        for binding in ",".join(re.findall(r"procedure :: (.*)", body)).split(","):
            names = re.findall(r"\w+", binding)
            procedures[f"{kind}%{names[0]}"] = names[-1]
    for name, procedure in procedures.items():
        pattern = rf"(subroutine|function) {procedure}\((.*?)\)(.*?)end \1"
        found = re.search(pattern, module + helpers, re.DOTALL)
        yield f"Fortran {name}", list(dummies(found[2], found[3])) if found else []


def dummies(names, body):
    declared = {
        name: f"{name}{rank}: {' '.join(kind.split())}"
        for kind, entities in re.findall(r"(.*) :: (.*)", body)
        for name, rank in re.findall(r"(\w+)(\(.*?\))?", entities)
    }
    for place, name in enumerate((n for n in re.findall(r"\w+", names) if n != "self"), 1):
        required = "" if "optional" in declared[name] else " (required)"
        yield f"{place}. {declared[name]}{required}"


def current():
    parts = (python, commands, config, c_header, fortran)
    return {name: facts for part in parts for name, facts in part()}


def committed():
    listing = {}
    for line in LISTING.read_text().splitlines():
        if line.startswith(" "):
            listing[next(reversed(listing))].append(line.strip())
        else:
            listing[line] = []
    return listing


def lacking(listing, other):
    """What `listing` has and `other` lacks."""
    lines = [name for name in listing if name not in other]
    shared = [name for name in listing if name in other]
    return lines + [f"{n}: {fact}" for n in shared for fact in listing[n] if fact not in other[n]]


def broken(old, new):
    """The promises of `old` that `new` does not keep. A new required argument breaks callers."""
    added = lacking(new, old)
    eased = {f"{line.partition(' = ')[0]} (required)" for line in added if " = " in line}
    demands = [f"{line} is new" for line in added if line.endswith("(required)")]
    return [line for line in lacking(old, new) if line not in eased] + demands


if __name__ == "__main__":
    now = current()
    if faults := broken(committed(), now):
        sys.exit("Not refreshed, since these promises are broken:\n  " + "\n  ".join(faults))
    lines = (line for name, facts in now.items() for line in (name, *(f"    {f}" for f in facts)))
    LISTING.write_text("\n".join(lines) + "\n")
