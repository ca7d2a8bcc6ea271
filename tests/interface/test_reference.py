"""docs/config.md has every key, and docs/errors.md quotes only messages that exist."""

import ast
import re
from pathlib import Path

import pytest

import trimtab as tt
from trimtab.algorithms.registry import NAMES, find_algorithm
from trimtab.config.run_settings import RunSettings
from trimtab.pretraining.config import PretrainConfig
from trimtab.spaces import description
from trimtab.team.config import Member, TeamConfig, TeamSettings

DOCS = Path(__file__).parents[2] / "docs"


def rows(heading):
    """The cells of the tables under a heading of the reference."""
    text = (DOCS / "config.md").read_text()
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", text, re.DOTALL | re.MULTILINE)[1]
    return [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| ")]


def quoted(*cells):
    return set(re.findall(r"`([^`]+)`", " ".join(cells)))


def row_of(name, heading):
    (row,) = [row for row in rows(heading) if name in quoted(row[0])]
    return row


@pytest.mark.parametrize(
    ("heading", "kind"), [("Keys", TeamConfig), ("Run", RunSettings), ("Team", TeamSettings)]
)
def test_a_section_has_a_row_for_each_key(heading, kind):
    assert quoted(*(row[0] for row in rows(heading))) == kind.model_fields.keys()


@pytest.mark.parametrize("name", NAMES)
def test_an_algorithm_has_just_the_keys_of_its_row(name):
    _, groups, own = row_of(name, "Algorithm")
    names = tuple(f" [{group}]" for group in re.findall(r"\w+", groups))
    shared = [row[1] for row in rows("Algorithm") if row[0].startswith(names)]
    assert quoted(own, *shared) == find_algorithm(name).model_fields.keys()


@pytest.mark.parametrize(
    ("heading", "module"), [("Encoder", tt.encoders), ("Schedules", tt.schedules)]
)
def test_each_type_has_just_the_keys_of_its_row(heading, module):
    for name in module.__all__:
        fields = dict(getattr(module, name).model_fields)
        assert quoted(row_of(fields.pop("type").default, heading)[1]) == fields.keys(), name


def test_the_other_keys():
    assert quoted(*(row[1] for row in rows("Optimisers"))) | {"type"} == {
        *tt.Optimizer.model_fields
    }
    assert quoted(row_of("agents", "Team")[2]) == Member.model_fields.keys()
    _, top, sgi = rows("Pretraining")
    assert quoted(top[1]) == PretrainConfig.model_fields.keys()
    assert quoted(sgi[1]) == tt.SGI.model_fields.keys()
    for kind, keys in description._KINDS.items():
        text = " ".join(
            " ".join(row) for row in rows("Spaces") if row[0].startswith(f" `{{{kind}:")
        )
        assert {kind, *keys} <= set(re.findall(r"\w+", text))


def test_each_quoted_message_is_one_that_the_code_gives():
    sources = Path(tt.__file__).parent.rglob("*.py")
    nodes = (node for path in sources for node in ast.walk(ast.parse(path.read_text())))
    texts = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    cells = re.findall(r"^\| (`.*?`) \|", (DOCS / "errors.md").read_text(), re.MULTILINE)
    assert len(cells) > 10
    assert [message for message in quoted(*cells) if message not in texts] == []
