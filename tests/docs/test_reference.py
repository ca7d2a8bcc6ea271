import inspect
import re

from support.pages import PAGES, text_of

import trimtab as tt


def missing(module, shown):
    """The public names that have no entry. A module's entry covers all of its `__all__`."""
    for key in module.__all__:
        name, value = f"{module.__name__}.{key}", getattr(module, key)
        if name not in shown:
            yield from missing(value, shown) if inspect.ismodule(value) else [name]


def test_the_api_reference_has_every_public_name():
    text = "".join(text_of(page) for page in PAGES if page.startswith("docs/api/"))
    assert list(missing(tt, re.findall(r"^::: (\S+)", text, re.MULTILINE))) == []
