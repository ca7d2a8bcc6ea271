"""The files that OpenFOAM's `probes`, `forces` and `forceCoeffs` write, from .org and from .com."""

import numpy as np
import pytest

import trimtab as tt

STEPS = 30  # Enough for NumPy to parse the first rows.


@pytest.fixture
def load(tmp_path):
    def load(text, observations, action, reward):
        (path := tmp_path / "output").write_text(text)
        columns = {"observations": observations, "actions": action, "rewards": reward}
        columns |= {"terminated": None}
        (episode,) = tt.Store.load(path, convention="action_follows", columns=columns).episodes()
        return episode

    return load


def filled(form):
    """Row t has the time t, and t + k / 1000 as its kth number after that."""
    count = form.count("{}")
    return "".join(form.format(*expected(*range(count))[t]) + "\n" for t in range(STEPS))


def expected(*places):
    return (np.arange(STEPS)[:, None] + np.array(places) / 1000).tolist()


def probe_headers(count):
    places = "".join(f"# Probe {i} (0.{i} 0 1)\n" for i in range(count))
    numbers = "  ".join(map(str, range(count)))
    return [
        f"{places}#  Probe  {numbers}\n#  Time\n",
        f"{places}# Time     {numbers}  \n",
        "".join(f"#  {axis} {'  1' * count}\n" for axis in "xyz") + "#  Time\n",
    ]


@pytest.mark.parametrize("layout", range(3))
@pytest.mark.parametrize("count", [2, 4, 300])
def test_scalar_probes(load, count, layout):
    text = probe_headers(count)[layout] + filled("  {}" * (1 + count))
    episode = load(text, ["1"], "Time", "0")
    assert episode.observations.tolist() == expected(2)
    assert episode.rewards[:, None].tolist() == expected(1)[:-1]


@pytest.mark.parametrize("layout", range(3))
@pytest.mark.parametrize("size", [1, 3, 6, 9])
def test_vector_and_tensor_probes(load, size, layout):
    text = probe_headers(2)[layout] + filled("{}" + f"   ({' '.join(['{}'] * size)})" * 2)
    episode = load(text, ["1", "0"], "0", f"1[{size - 1}]")
    first, second = range(1, 1 + size), range(1 + size, 1 + 2 * size)
    assert episode.observations.tolist() == expected(*second, *first)
    assert episode.actions.tolist() == expected(*first)[:-1]
    assert episode.rewards[:, None].tolist() == expected(2 * size)[:-1]


def test_a_restart_may_repeat_the_header(load):
    header, rows = probe_headers(2)[0], filled("{} {} {}").splitlines(keepends=True)
    text = "".join([header, *rows[:4], header, *rows[4:]])
    assert load(text, ["1"], "0", "0").observations.tolist() == expected(2)


def test_mistakes_with_probes(load):
    header = "# Probe 0 (0 0 0)\n# Probe 1 (9 0 0)  # Not Found\n# Probe 2 (1 0 0)\n"
    with pytest.raises(tt.ContractError, match="line 5: found no '1'"):
        load(f"{header}# Probe 0 2\n# Time\n{filled('{} {} {}')}", ["1"], "1", "1")
    with pytest.raises(tt.ContractError, match="line 5: .* a probe outside the mesh"):
        load(f"{header}# Time 0 1 2\n{filled('{} {} -1e+300 {}')}", ["1"], "0", "0")
    with pytest.raises(tt.ContractError, match=r"'0' is a vector. Name one .* '0\[0]'"):
        load(f"# Time 0 1\n{filled('{} ({} {} {}) ({} {} {})')}", ["1"], "0", "0")


TITLES = "# Force       \n# CofR        : (0 0 0)\n#\n# Time        \t"
VECTOR = "({} {} {})"
PARTS = [f"{part}_x {part}_y {part}_z" for part in ("total", "pressure", "viscous")]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("\t".join(f"({part})" for part in PARTS), f"\t{VECTOR}" * 3),
        ("\t".join(PARTS), "\t{} {} {}" * 3),
        ("\t".join(PARTS), " {} {} {}" * 3),
    ],
)
def test_forces_by_component(load, header, row):
    text = f"{TITLES}{header}\n{filled('{}     ' + row)}"
    episode = load(text, ["viscous_z", "total_y"], "total_x", "pressure_x")
    assert episode.observations.tolist() == expected(9, 2)
    assert episode.rewards[:, None].tolist() == expected(4)[:-1]


@pytest.mark.parametrize("between", " \t")
@pytest.mark.parametrize("parts", ["pressure viscous", "pressure viscous porous"])
def test_forces_in_nested_groups(load, parts, between):
    count = len(parts.split())
    group = f"({' '.join([VECTOR] * count)})"
    text = f"{TITLES}forces({parts})\tmoments({parts})\n" + filled(f"{{}}\t{group}{between}{group}")
    episode = load(text, ["forces.viscous", "moments"], "forces", "forces.pressure[1]")
    assert episode.observations.tolist() == expected(4, 5, 6, *range(1 + 3 * count, 1 + 6 * count))
    assert episode.rewards[:, None].tolist() == expected(2)[:-1]


def test_force_coefficients(load):
    titles = "# Force coefficients\n# liftDir  : (0 1 0)\n# magUInf  : 1.0e+00\n# Cd and Cl(f)\n#\n"
    text = f"{titles}# Time   \tCm    \tCd    \tCl(f)  \tCl(r) \n" + filled("{}    " + "\t{}" * 4)
    episode = load(text, ["Cl(r)", "Cl(f)"], "Cm", "Cd")
    assert episode.observations.tolist() == expected(4, 3)
    assert episode.rewards[:, None].tolist() == expected(2)[:-1]
