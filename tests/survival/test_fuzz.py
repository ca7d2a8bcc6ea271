"""Whatever a file holds, it loads or raises a `TrimtabError`.

These runs are short and always the same. For a long one with fresh examples, set
TRIMTAB_FUZZ to a factor, as in `TRIMTAB_FUZZ=50 pytest tests/survival/test_fuzz.py`.
"""

import copy
import os
import shutil
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.archives import array_in, npy, rewrite, zip_up
from support.nests import read_checkpoint
from support.stored import FILES, answers

import trimtab as tt
from trimtab.config.config_file import dump_config, parse_value

FACTOR = int(os.environ.get("TRIMTAB_FUZZ", "1"))
pytestmark = pytest.mark.filterwarnings("ignore::trimtab.TrimtabWarning")


def fuzz(examples):
    checks = list(HealthCheck)
    return settings(
        max_examples=examples * FACTOR, derandomize=FACTOR == 1, suppress_health_check=checks
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


# Sizes are small or absurd. Those between are valid, and would only fill the machine's memory.
NUMBERS = [-1, 0, 1, 2, 3, 7, 0.5, -0.0, 1e-320, 2**55, 2**63, -(2**63), 10**400, 1e308]
WORDS = """shape discrete dict tuple multi_discrete multi_binary parameterized ownership dtype low
start type name linear conv mlp custom pretrained source path fortran gru first bool int8 complex64
inf nan 1e5x 0 / a/b a.py:B $array ~x é \x00 \ud800""".split()  # noqa: SIM905
SCALARS = st.sampled_from([None, True, False, "", np.inf, np.nan, *NUMBERS, *WORDS])
JUNK = SCALARS | st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2)
    ),
    max_leaves=4,
)


def places_in(tree):
    if isinstance(tree, dict | list):
        for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from places_in(tree[key])


def spoil_tree(draw, tree):
    places = list(places_in(tree))
    nest, key = places[draw(st.integers(0, 10**6)) % len(places)]
    match draw(st.sampled_from(["replace", "replace", "remove", "move"])):
        case "replace":
            nest[key] = draw(JUNK)
        case "remove":
            del nest[key]
        case "move":
            other, other_key = places[draw(st.integers(0, 10**6)) % len(places)]
            nest[key] = copy.deepcopy(other[other_key])


def spoil_bytes(draw, content, pieces):
    content = bytearray(content)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, 10**6)) % (len(content) + 1)
        piece = draw(st.sampled_from(pieces) | st.binary(max_size=3))
        cut = draw(st.sampled_from([len(piece), len(piece), 0, 1, 5, len(content)]))
        content[start : start + cut] = piece
    return bytes(content)


NAMES = sorted(path.stem for path in FILES.glob("*.tt"))
CONFIGS = [
    read_checkpoint(FILES / f"{name}.tt")["config"]
    for name in NAMES
    if name.startswith(("agent", "team"))
]
YAML = [
    *(b"\n", b"\t", b" ", b": ", b"- ", b"? ", b"[", b"]", b"{", b"}", b",", b"'", b'"', b"#"),
    *(b"&a ", b"*a", b"<<: ", b"|", b">", b"---\n", b"%YAML 1.1\n", b"%YAML 9.9\n---\n", b"%TAG"),
    *(b"!!int ", b"!!float ", b"!!bool ", b"!!null ", b"!!set ", b"!!binary ", b"!!merge ", b"!"),
    *(b'"\\U0fffffff"', b'"\\ud800"', b"0x", b"0o9", b"1_:", b".nan", b"\xff\xfe", b"\xc2\x85"),
]
CONFIG = b"""\
algorithm: {name: sarsa, epsilon: {type: linear, start: 1, end: 0.05, steps: 1e4}}
observation:
  dict:
    a: &a {discrete: 3}
    b: {<<: *a, start: 1}
action: {discrete: 2}  # comment
run:
  env: "CartPole-v1"
"""


@fuzz(100)
@given(st.data())
def test_the_text_of_a_config(folder, data):
    (path := folder / "agent.yaml").write_bytes(spoil_bytes(data.draw, CONFIG, YAML))
    with suppress(tt.TrimtabError):
        tt.Agent.from_config(path)
    with suppress(tt.TrimtabError):
        parse_value(b"".join(data.draw(st.lists(st.sampled_from(YAML)))).decode("latin-1"))


@fuzz(60)
@given(st.data())
def test_the_settings_of_a_config(data):
    config = copy.deepcopy(data.draw(st.sampled_from(CONFIGS)))
    kind = tt.Team if "team" in config else tt.Agent
    spoil_tree(data.draw, config)
    with suppress(tt.TrimtabError):
        dump_config(kind.from_config(config).config)


LOADERS = {
    "agent": [tt.Agent.load, tt.Policy.load],
    "policy": [tt.Policy.load],
    "team": [tt.Team.load],
    "store": [tt.Store.load],
}
# Networks take longer to build, so the short run leaves all but one to the long run.
QUICK = ["agent-sarsa", "agent-ucb", "store-wrapped", "store-nested", "agent-dqn"]
STORED = st.sampled_from(QUICK if FACTOR == 1 else [n for n in NAMES if n[:5] != "encod"])
ZIP = [b"\0", b"\xff" * 4, b"\x01", b"\x08", b"\x0c", b"\x63", b"PK\x05\x06", b"'", b"(", b"9"]


@pytest.fixture(scope="module")
def sealed(folder):
    """The bytes of new files, with their loaders and what they answer."""
    files = []
    for name, load in (("agent-sarsa", tt.Agent.load), ("store-wrapped", tt.Store.load)):
        (thing := load(FILES / f"{name}.tt")).save(path := folder / "sealed.tt")
        files.append((path.read_bytes(), load, answers(thing)))
    return files


@fuzz(100)
@given(st.data())
def test_the_bytes_of_a_checkpoint(folder, sealed, data):
    """What does load must also be what was saved."""
    content, load, expected = sealed[data.draw(st.integers(0, 1))]
    (path := folder / "bytes.tt").write_bytes(spoil_bytes(data.draw, content, ZIP))
    try:
        loaded = load(path)
    except tt.CheckpointError:
        return
    assert answers(loaded) == expected


def spoil_array(draw, content):
    array = array_in(content)
    match draw(st.sampled_from(["dtype", "shape", "value", "bytes"])):
        case "dtype":
            dtype = draw(
                st.sampled_from(["?", "u1", ">i8", "f2", "c8", "U2", "V0", "M8[s]", "i,i"])
            )
            return npy(np.ones(array.shape, dtype))
        case "shape":
            shapes = [(), (0,), (1,), (array.size + 1,), (*array.shape, 1), array.shape[::-1]]
            return npy(np.resize(array, draw(st.sampled_from(shapes))))
        case "value" if array.size:
            value = np.array(draw(st.sampled_from([-2, 0, 1, 5, 2**62, np.nan])))
            with np.errstate(all="ignore"):
                array.flat[draw(st.integers(0, array.size - 1))] = value.astype(array.dtype)
            return npy(array)
    return spoil_bytes(draw, content, ZIP)


@fuzz(80)
@given(st.data())
def test_the_contents_of_a_checkpoint(folder, data):
    def spoil(manifest, members):
        if data.draw(st.booleans()):
            spoil_tree(data.draw, manifest)
        else:
            member = data.draw(st.sampled_from(sorted(members)))
            members[member] = spoil_array(data.draw, members[member])

    name = data.draw(STORED)
    rewrite(path := shutil.copy(FILES / f"{name}.tt", folder / "contents.tt"), spoil)
    for load in LOADERS[name.partition("-")[0]]:
        with suppress(tt.TrimtabError):
            loaded = load(path)
            if isinstance(store := getattr(loaded, "store", loaded), tt.Store):
                store.episodes(), store.sample(4, length=2, stack=2)


TABLE = """\
# A run
episode,obs/x,obs/y,action,reward,terminated,truncated,next_obs/x,next_obs/y
1,0.5,3,1,-1.0,0,false,0.25,2
1,0.25,2,0,"2.5",1,false,0.75,1
2,0.75,1,1,1D-3,0,false,1.5,0
2,1.5,0,2,0,0,true,2.5,4
"""
CELLS = [
    *(b",", b";", b"\t", b" ", b"|", b"\n", b"\r", b'"', b"#", b"/", b".", b"-", b"\xff\xfe"),
    *(b"nan", b"inf", b"1e999", b"9" * 30, b"1,000", b"***", b"#N/A", b"true", b"\xd9\xa3"),
    *(b"obs", b"obs/x/y", b"reward/a", b"episode/a", b"terminated/a", b"final_observation"),
    b" at row 77 ",
]
OPTIONS = st.fixed_dictionaries(
    {"convention": st.sampled_from(["action_follows", "action_precedes", None])},
    optional={
        "decimal": st.sampled_from(".,"),
        "action_space": st.sampled_from([{"discrete": 3}, {"shape": [1]}, {"tuple": []}]),
        "columns": st.sampled_from(
            [
                {"next_observations": None},
                {"observations": ["obs/x", "obs/y"], "next_observations": None},
                {"final_observations": "next_obs", "next_observations": None, "episode": None},
            ]
        ),
    },
)


@fuzz(100)
@given(st.data(), st.sampled_from(",; \t"), OPTIONS)
def test_a_csv_file(folder, data, separator, options):
    rows = [[cell.encode() for cell in line.split(",")] for line in TABLE.splitlines()]
    for _ in range(data.draw(st.integers(0, 2))):
        row = data.draw(st.sampled_from(rows))
        row[data.draw(st.integers(0, len(row) - 1))] = data.draw(st.sampled_from([b"", *CELLS]))
    content = b"\n".join(map(separator.encode().join, rows))
    if data.draw(st.booleans()):
        content = spoil_bytes(data.draw, content, CELLS)
    (path := folder / "log.csv").write_bytes(content)
    with suppress(tt.TrimtabError):
        tt.Store.load(path, **options).episodes()


@fuzz(50)
@given(st.data(), st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))
def test_a_npz_file(folder, data, method):
    frames = np.arange(10.0).reshape(5, 2)
    log = {"obs": frames[:-1], "next_obs": frames[1:], "actions": np.arange(4)}
    log |= {"rewards": np.ones(4), "terminated": np.arange(4) == 3, "episode": np.ones(4)}
    members = {f"{name}.npy": npy(array) for name, array in log.items()}
    if data.draw(st.booleans()):
        del members["next_obs.npy"]
    member, in_the_zip = data.draw(st.sampled_from(sorted(members))), data.draw(st.booleans())
    if not in_the_zip:
        members[member] = spoil_array(data.draw, members[member])
    zip_up(path := folder / "log.npz", members, method)
    if in_the_zip:
        path.write_bytes(spoil_bytes(data.draw, path.read_bytes(), ZIP))
    with suppress(tt.TrimtabError):
        tt.Store.load(path, convention="action_follows").episodes()


def test_the_unspoilt_files_load(folder):
    """Or the fuzzers would never get past the first check."""
    (folder / "agent.yaml").write_bytes(CONFIG)
    assert tt.Agent.from_config(folder / "agent.yaml").table.shape == (3, 3, 2)
    (folder / "log.csv").write_text(TABLE)
    assert len(tt.Store.load(folder / "log.csv")) == 4


@pytest.mark.parametrize(
    "setting",
    [
        "%YAML 9.9\n---\nalgorithm: ucb",
        "algorithm: ucb\nrun: {1: 2}",
        f"algorithm: {{name: ucb, learning_rate: {10**400}}}",
        "algorithm: {name: dqn, hidden: [1e18, 1e18]}",
        "algorithm: {name: td3, critics: 1e15}",
    ],
    ids=range(5),
)
def test_configs_that_the_long_run_found(folder, setting):
    spaces = "\nobservation: {discrete: 2}\naction: "
    action = "{shape: [], low: 0, high: 1}" if "td3" in setting else "{discrete: 2}"
    (folder / "agent.yaml").write_text(setting + spaces + action)
    with pytest.raises(tt.ConfigError):
        tt.Agent.from_config(folder / "agent.yaml")


@pytest.mark.parametrize("path", ["~no-such-user/x", "a\0b", "\ud800", "x" * 5000], ids=range(4))
def test_paths_that_name_nothing(path):
    agent = tt.Agent.load(FILES / "agent-ucb.tt")
    for call in (tt.Agent.load, tt.Agent.from_config, tt.Store.load, agent.save):
        with pytest.raises(tt.TrimtabError):
            call(path)
