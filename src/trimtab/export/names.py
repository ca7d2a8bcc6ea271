"""Users' keys and file names, made harmless in C and Fortran source."""

import re
import unicodedata

from trimtab.export.errors import ExportError

SIGNATURE = "trimtab export"
"""Near the start of every exported file, which is how a later export knows it may replace it."""

# Fortran allows 63 characters, and the longest name is a policy's with a status after it.
_LONGEST = 40
# With this name, a status would be spelt as a macro of <fenv.h>.
_TAKEN_BY_C = "fe"


def identifier(text: str) -> str:
    """Lower case, since Fortran ignores case. It may be empty or start with a digit."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "_", plain.lower())[:_LONGEST].strip("_")


def policy_name(given: str | None, stem: str) -> str:
    """What every public name in the source starts with."""
    if given is None:
        name = identifier(stem)
        usable = name[:1].isalpha() and name != _TAKEN_BY_C
        return name if usable else identifier(f"policy_{name}")
    if str(given).lower() == _TAKEN_BY_C:
        raise ExportError(f"the name {given!r} would clash with FE_OVERFLOW in C. Give another.")
    if not re.fullmatch(rf"[A-Za-z][A-Za-z0-9_]{{0,{_LONGEST - 1}}}", str(given)):
        raise ExportError(
            f"the name {given!r} cannot start a C or Fortran name. "
            f"Give a letter, then at most {_LONGEST - 1} letters, digits and underscores."
        )
    return given


def unique(name: str, taken: set[str]) -> str:
    """`name`, with a number after it if it is taken already. The result is then taken too."""
    result, number = name, 1
    while result in taken:
        number += 1
        result = f"{name}_{number}"
    taken.add(result)
    return result


def comment(text: str) -> str:
    """One short line with nothing that ends a comment, joins lines or forms a trigraph."""
    escaped = re.sub(r"[^ -~]|[*?\\]", lambda found: f"<U+{ord(found[0]):04X}>", text)
    return escaped if len(escaped) <= 80 else f"{escaped[:77]}..."
