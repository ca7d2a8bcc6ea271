import json

import pytest

from trimtab import ConfigError
from trimtab.config.config import Config
from trimtab.config.config_file import ConfigFile, dump_config, parse_value
from trimtab.config.overrides import merge
from trimtab.config.run_settings import RunSettings

TEXT = """\
# Température
algorithm:
  name: sac
  learning_rate: 3e-4
  hidden:
    - 64
    - 32
run: {steps: 1e6, out: 2024-01-01}
"""
DATA = {
    "algorithm": {"name": "sac", "learning_rate": 0.0003, "hidden": [64, 32]},
    "run": {"steps": 1_000_000, "out": "2024-01-01"},
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "agent.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return ConfigFile.read(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        *(TEXT.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace(": ", ":\t").replace("\n", "\t\n"),
        TEXT.replace(" ", "\xa0").replace("#\xa0", "# "),
        f"---\n{TEXT}...\n",
        json.dumps(DATA, indent="\t"),
        json.dumps(DATA, separators=(",", ":")),
    ],
    ids=lambda content: repr(content[:14]),
)
def test_a_file_reads_the_same_however_it_was_saved(read, content):
    assert read(content).data == DATA


def test_a_value_in_windows_own_encoding(read):
    assert read("a: 1\nb: café\n".encode("cp1252")).data == {"a": 1, "b": "café"}


def test_quoted_text_is_kept_as_it_is(read):
    text = """a:\t"a:\tb\\"-\t#"\t# it's\nb:\t['it''s,\xa0-\t',\tit's]\t\nc:\t{"d":"e:\t"}\n"""
    expected = {"a": 'a:\tb"-\t#', "b": ["it's,\xa0-\t", "it's"], "c": {"d": "e:\t"}}
    assert read(text).data == expected


def test_a_block_of_text_is_kept_as_it_is(read):
    text = "a:\n  b: |\n    x:\t1,\t2\t\n\n     -\t3\n  c:\t4\n"
    assert read(text).data == {"a": {"b": "x:\t1,\t2\t\n\n -\t3\n", "c": 4}}


def test_commas_need_no_spaces(read):
    data = read("a: [256,256]\nb: [1,0,0.5,0]\nc: {0: 1,1: 2}\nd: [64,128, 3]\n").data
    assert data == {"a": [256, 256], "b": [1, 0, 0.5, 0], "c": {0: 1, 1: 2}, "d": [64, 128, 3]}


def test_yaml_1_2_leaves_words_alone_and_merges_anchors(read):
    data = read("a: &base {no: on, n: 010}\nb: {<<: *base, n: 2}\n").data
    assert data == {"a": {"no": "on", "n": 10}, "b": {"no": "on", "n": 2}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", ": the file holds no settings"),
        ("# nothing\n", ": the file holds no settings"),
        ("\n- a\n", "line 2: expected `key: value` settings"),
        ("a:\n  b: 1\n  c: 2\n  b: 3\n", "line 4: 'b' is already set on line 2"),
        ('{"a": 1,\n "a": 2}', "line 2: 'a' is already set on line 1"),
        ("a:\n\tb: 1\n", "line 2: YAML does not allow a tab"),
        ("a:\n  b: 1\n\tc: 2\n", "line 3: YAML does not allow a tab"),
        ("a: 1\nb: [1, 2\nc: 3\n", "line 3: not valid YAML.*from line 2"),
        ("a: 1\n  b: 2\n", "line 2: not valid YAML.*Check the indentation"),
        ("a: 1\n---\nb: 2\n", "line 2: a second YAML document"),
        ("a: 1\nb: !!python/name:os.getcwd ''\n", "line 2: a config takes no tags"),
        ("a: 1\nb: !!int x\n", "line 2: cannot read the value 'x'"),
        ("a: 1\n[b]: 2\n", "line 2: a key must be a name"),
        ("a: &a [*a]\n", "contain themselves"),
        ("a: 1\nb: 温度。\n".encode("shift_jis"), "line 2: .* is not UTF-8"),
        ("a: 1\nb: [1,024]\n", "line 2: 1,024 would be read as two values"),
        ("a: [512, 2,048]\n", "line 1: 2,048 would be read as two"),
        ("a: [1,500, 1,500]\n", "line 1: 1,500 would be read as two"),
        ("a: {low: [-0,05]}\n", "line 1: -0,05 would be read as two"),
        ("a: {steps: 100,000}\n", "line 1: 100,000 would be read as two"),
        ("a: {gamma: 0,99, b: 1}\n", "line 1: 0,99 would be read as two"),
        (b"a: 1\nb: 2\n\x01", "line 3: not text"),
        (b"PK\x03\x04", "zip file"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(read, content, message):
    with pytest.raises(ConfigError, match=f"agent.yaml.*{message}"):
        read(content)


def test_an_empty_name_is_not_the_algorithm_none(read):
    assert Config.parse(read("algorithm:\n  name:\n").data).algorithm.name == "auto"


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(ConfigError, match="no such config file"):
        ConfigFile.read(tmp_path / "absent.yaml")
    with pytest.raises(ConfigError, match="this is a folder"):
        ConfigFile.read(tmp_path)


@pytest.mark.parametrize(
    ("path", "line"),
    [
        (("algorithm", "learning_rate"), 4),
        (("algorithm", "hidden", 1), 7),
        (("algorithm", "gamma"), 2),
        (("run", "steps"), 8),
    ],
)
def test_located_gives_the_line_once(read, path, line):
    file = read(TEXT)
    with pytest.raises(ConfigError) as caught, file.located(), file.located():
        raise ConfigError("wrong.", path)
    assert str(caught.value) == f"{file.path}, line {line}: {'.'.join(map(str, path))}: wrong."


LINEAR = {"type": "linear", "start": 1, "end": 0}


@pytest.mark.parametrize(
    ("base", "overrides", "merged"),
    [
        ({"algorithm": "sac"}, {"algorithm.tau": 1}, {"algorithm": {"name": "sac", "tau": 1}}),
        ({"algorithm": {"tau": 1}}, {"algorithm": "td3"}, {"algorithm": {"name": "td3", "tau": 1}}),
        ({"a": {"b": [1, 2], "c": 1}}, {"a": {"b": [3]}}, {"a": {"b": [3], "c": 1}}),
        ({"a": LINEAR}, {"a.end": 2}, {"a": LINEAR | {"end": 2}}),
        ({"a": LINEAR}, {"a": 2}, {"a": 2}),
        ({"a": LINEAR}, {"a": {"type": "step"}}, {"a": {"type": "step"}}),
        ({"a": "adam"}, {"a.eps": 1}, {"a": {"type": "adam", "eps": 1}}),
        ({"action": {"shape": [1]}}, {"action": {"discrete": 2}}, {"action": {"discrete": 2}}),
        ({"action": {"shape": [1]}}, {"action.low": 0}, {"action": {"shape": [1], "low": 0}}),
        ({"run": None}, {"run.steps": 5}, {"run": {"steps": 5}}),
    ],
)
def test_merge(base, overrides, merged):
    before = json.dumps([base, overrides])
    assert merge(base, overrides) == merged
    assert json.dumps([base, overrides]) == before


def test_what_is_dumped_reads_back(read):
    awkward = ["1e5", "null", "a: b", "# c", "é😀", "a:\tb", 1e-5, 0.1 + 0.2, 2**63, None, True]
    data = DATA | {"values": awkward, "nest": {"tuple": [{"shape": list(range(60))}] * 2}}
    text = dump_config(data)
    assert read(text).data == data
    assert "\n  hidden: [64, 32]\n" in text


def test_parse_value():
    texts = ["3e-4", "[64, 64]", "null", "sac", "{a: 1}"]
    assert [parse_value(text) for text in texts] == [0.0003, [64, 64], None, "sac", {"a": 1}]


def test_run_settings(tmp_path):
    run = RunSettings(steps="1e5", out=tmp_path, env_options=None)
    assert (run.steps, run.out, run.env_options) == (100_000, str(tmp_path), {})
    assert RunSettings.parse(run.to_data()) == run
    with pytest.raises(ConfigError, match="num_env: unknown setting. Did you mean 'num_envs'"):
        RunSettings(num_env=2)
