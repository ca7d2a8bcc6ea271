"""The functions of exported C that choose nothing."""

import numpy as np

from trimtab.export.c_tables import Tables
from trimtab.export.graph import Input
from trimtab.export.interface import Interface, names, parameters
from trimtab.spaces.actuator import nearest_zero


def familiarity(interface: Interface, tables: Tables) -> str:
    """`NAME_unfamiliar`, and `beyond`, which `choose` may call too."""
    lines, given = [], interface.observation
    for port, name in given:
        lines.append(f"    if (!{name}) return true;")
        if isinstance(port, Input) and port.familiar is not None:
            low, high = map(tables.entry, ("least", "most"), port.familiar)
            x = f"(double){name}[{port.newest} + i]"
            lines.append(f"    for (size_t i = 0; i < {port.leaf.size}; i++)")
            lines.append(f"        if (!({x} >= {low} && {x} <= {high})) return true;")
    body = "\n".join(lines)
    return f"""\
static bool beyond({parameters(given) or "void"}) {{
{body}
    return false;
}}

int {interface.name}_unfamiliar({parameters(given) or "void"}) {{
    fenv_t callers;
    feholdexcept(&callers);
    const volatile bool answer = beyond({names(given)});
    fesetenv(&callers);
    return answer;
}}

"""


def rest(interface: Interface, tables: Tables) -> str:
    """`NAME_rest`, for a policy that takes its previous action."""
    if not interface.previous:
        return ""
    lines = []
    for argument in interface.previous:
        port = argument.port
        values = np.tile(nearest_zero(port.leaf).astype(np.float64).ravel(), port.frames)
        value = f"({argument.c_type}){tables.entry('rest', values)}"
        lines.append(
            f"    for (size_t i = 0; i < {port.size}; i++) {argument.name}[i] = {value};\n"
        )
    head = f"void {interface.name}_rest({parameters(interface.previous, const=False)})"
    return f"{head} {{\n{''.join(lines)}}}\n\n"
