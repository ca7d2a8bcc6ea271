from unittest import mock

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support.logs import EPISODES, assert_paired, stamped

import trimtab as tt
from trimtab.data.formats import body

CLEAN = """\
time,x,wall speed,u,reward,terminated
0,0.001,1500.5,1,-0.25,0
1,0.5,-2.0,0,1.0,1
2,1.25,3.0,2,0.5,0
3,2.0,4.0,1,0.0,0
"""
SEMICOLONS = CLEAN.replace(",", ";")
COLUMNS = {"observations": ["x", "wall speed"], "actions": "u"}


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        options = {"convention": "action_follows", "columns": COLUMNS} | options
        return tt.Store.load(path, **options)

    return load


def test_pairing_where_the_action_follows(load):
    rows = [f"{t},{t},{t},{t / 2},{a},{b}" for t, a, b in zip(*stamped(), strict=True)]
    store = load("\n".join(["x,wall speed,u,reward,terminated,truncated", *rows]))
    assert_paired(store, finals=False)


def test_pairing_where_the_action_precedes_and_a_column_counts_episodes(load):
    times, terminated, _ = stamped([(length + 1, end) for length, end in EPISODES])
    rows = [
        f"run {t // 20},{t},{t},,," if t % 20 == 1 else f",{t},{t},{t - 1},{(t - 1) / 2},{end}"
        for t, end in zip(times, terminated, strict=True)
    ]
    text = "\n".join(["episode,x,wall speed,u,reward,terminated", *rows])
    store = load(text, convention="action_precedes")
    assert_paired(store, finals=True)
    assert store.action_space == Discrete(85)


def flags(false, true):
    return CLEAN.replace(",0\n", f",{false}\n").replace(",1\n", f",{true}\n")


SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": '"'
    + SEMICOLONS.replace(".", ",").replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands": SEMICOLONS.replace(".", ",").replace("1500", "1.500"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", " , "),
    "aligned columns": "#  "
    + CLEAN.replace("wall ", "wall_").replace(",", "   ").replace("\n", "\n  "),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "latin-1 title": ("Düse 3\n" + CLEAN).encode("cp1252"),
    "title rows": 'sep=;\nReward, 3" nozzle, run 2\n;;;;;\n' + SEMICOLONS,
    "blank and comment rows": CLEAN.replace("\n2,", "\n\n,,,,,\n# restart\n2,") + "\n\n",
    "quotes in comments": CLEAN.replace("\n1,", '\n# jet, "wide\n1,').replace("\n3,", '\n# "\n3,'),
    "a cell of several lines": CLEAN.replace("\n1,", '\n"one,\n\nand ""two""",'),
    "very long lines": "".join(f"{('z' * 999 + ',') * 150}{row}\n" for row in CLEAN.splitlines()),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "capitals": CLEAN.upper(),
    "fortran": CLEAN.replace("0.001", "1.0D-3").replace("1500.5", ".15005+004"),
    "unicode minus": CLEAN.replace("-", "−"),
    "whole numbers with a point": CLEAN.replace(",1,-", ",1.0,-"),
    "True": flags("False", "True"),
    "T": flags("F", "T"),
    ".TRUE.": flags(".FALSE.", ".TRUE."),
    "blank for false": flags("", "yes"),
    "titles above a commented header": "# Jet\n# x, wall speed and u\n# "
    + CLEAN.replace(",", "\t"),
    "an old header in a comment": "# time,wall speed,x,u,reward,terminated\n" + CLEAN,
    "units": CLEAN.replace("\n0,", "\ns,m,m/s,-,N,-\n0,"),
    "units that look like values": CLEAN.replace("\n0,", "\n,N,1,1,T,\n0,"),
    "units in brackets, and descriptions": CLEAN.replace(
        "\n0,", "\n[s],[1],[1],[-],[1],[-]\nclock,place,speed,jet,gain,end\n0,"
    ),
    "units after aligned names": CLEAN.replace("wall ", "wall_")
    .replace("time,x", "time (s),x [m]")
    .replace(",", "  "),
    "fluent": '"report"\n("time" "x" "wall speed" "u" "reward" "terminated")\n'
    + CLEAN.partition("\n")[2].replace(",", " "),
    "a separator after each row": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "no last line break": CLEAN[:-1],
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_gives_the_clean_result(load, name):
    store = load(SAME[name])
    first, second = store.episodes()
    assert first.observations.tolist() == [[0.001, 1500.5], [0.5, -2], [0.5, -2]]
    assert second.observations.tolist() == [[1.25, 3], [2, 4]]
    assert (first.actions.tolist(), second.actions.tolist()) == ([1, 0], [2])
    assert (first.rewards.tolist(), second.rewards.tolist()) == ([-0.25, 1], [0.5])
    assert first.terminations.tolist() == [False, True]
    assert store.action_space == Discrete(3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.25", "abc"), "line 4: 'abc' in column 'x' is not a number"),
        (CLEAN.replace("1.25", "*****"), "line 4: .* did not fit its Fortran format"),
        ("Title\n\n" + CLEAN.replace("1.25", ""), "line 6: observations: got a blank or nan, "),
        (CLEAN.replace("3.0,2", "3.0,"), "line 4: actions: got a blank or nan"),
        (CLEAN.replace("2,0.5", "2,inf"), "line 4: reward: got inf, which is not finite"),
        (CLEAN.replace("1.25", "1,25"), "line 4: has 7 cells, and the header 6. A decimal comma"),
        (CLEAN.replace(",1\n", ',1,"odd\n'), "line 3: .* Is a quote left open"),
        (CLEAN.replace("\n1,", '\n"1,').replace("\n3,", '\n"3,'), "line 3: .* quote left open"),
        (CLEAN[:-7], "line 5: has 4 cells"),
        (SEMICOLONS.replace("1.25", "1,25"), "line 4: '1,25' .* the file's decimal mark, '.'"),
        (flags(0, 2), "line 3: '2' in column 'terminated' is neither true nor false"),
        (CLEAN + CLEAN, "line 6: .* repeats the header"),
        (CLEAN.replace("wall speed", "wall sped"), "line 1: found no 'wall speed'.*'wall sped'"),
        (CLEAN.replace("time", "x"), "line 1: 2 columns are named 'x'"),
        (CLEAN.replace("terminated", "done"), "line 1: found no `terminated`"),
        (CLEAN.splitlines()[0], "line 1: no rows follow"),
        ("\n", "the file is empty"),
        (CLEAN.partition("\n")[2], "line 1: the table has no header"),
        ("Jet\n" + flags("F", "T").partition("\n")[2], "line 2: the table has no header"),
        ("# Jet\n# on: (1 0 0)\n# Time\tCd\tCl\n1\t2\t3\n", "line 3: found no 'x'.* Cd, Cl"),
        (CLEAN.replace("0,0.001,1500.5,1,-0.25,0", ",***,***,1,***,F"), "line 2: .* Fortran"),
        (CLEAN.replace("0,0.001,1500.5,1,-0.25,0", ",,NA,1,1,False"), "line 2: .* blank or nan"),
        (CLEAN[:-2], "line 5: seems to be cut short"),
        (CLEAN.replace("0.001", "(0.001)"), "line 2: '\\(0.001\\)' .* is not a number"),
        (b"\x1f\x8b\x08\x00", "is compressed. Unpack it"),
        (b"PAR1" + bytes(range(256)), "not a table of text, nor any other format"),
        (b"\x93NUMPY\x01\x00v\x00", "not a table of text"),
    ],
)
def test_a_fault_is_named_with_its_line(load, text, message):
    with pytest.raises(tt.ContractError, match=rf"log\.csv.*{message}"):
        load(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_names_beyond_ascii(load, encoding):
    text = CLEAN.replace("wall speed", "Düse (°C)").encode(encoding)
    store = load(text, columns={"observations": ["Düse (°C)"], "actions": "u"})
    assert store.episodes()[1].observations.tolist() == [[3], [4]]


def test_the_reward_may_be_observed_too(load):
    store = load(CLEAN, columns={"observations": ["x", "reward"], "actions": "u"})
    episode = store.episodes()[1]
    assert (episode.observations[0].tolist(), episode.rewards.tolist()) == ([1.25, 0.5], [0.5])


def test_streams_whose_rows_alternate_are_pointed_out(load):
    rows = [f"{episode},{t},{t},0,1,{t == 9}" for t in range(10) for episode in "abc"]
    with pytest.warns(tt.TrimtabWarning, match="27 of the log's 30 rows are left out.* by stream"):
        load("\n".join(["episode,x,wall speed,u,reward,terminated", *rows]))


def test_a_flag_column_with_nothing_in_it_is_pointed_out(load):
    with pytest.warns(tt.TrimtabWarning, match="'terminated' is blank"):
        assert len(load(flags("", "")).episodes()) == 1


def test_a_doubtful_mark_is_not_guessed(load):
    text = "x;wall speed;u;reward;terminated\n1,250;2;0;1;1\n"
    with pytest.raises(tt.ContractError, match="line 2: '1,250' .* Set `decimal`"):
        load(text)
    assert load(text, decimal=",").episodes()[0].observations[0, 0] == 1.25
    assert load(text, decimal=".").episodes()[0].observations[0, 0] == 1250


def test_columns_take_the_structure_and_shapes_of_the_spaces(load):
    columns = {"observations": {"flow": ["x", "wall speed"], "clock": "time"}, "actions": "u"}
    space = {"dict": {"flow": {"shape": [2, 1]}, "clock": {"discrete": 9}}}
    store = load(CLEAN, columns=columns, observation_space=space, action_space=Box(0, 2, (1,)))
    episode = store.episodes()[1]
    assert episode.observations["flow"].tolist() == [[[1.25], [3]], [[2], [4]]]
    assert episode.observations["clock"].tolist() == [2, 3]
    assert (episode.actions.tolist(), episode.actions.dtype) == ([[2]], np.float32)


def test_mistaken_columns(load):
    with pytest.raises(tt.ConfigError, match="columns.reward: .* Did you mean 'rewards'"):
        load(CLEAN, columns={"reward": "r"})
    with pytest.raises(tt.ConfigError, match="columns.rewards: expected a column's name;"):
        load(CLEAN, columns={"rewards": ["r"]})


def rows_of(store):
    return [episode.observations.ravel().tolist() for episode in store.episodes()]


@pytest.mark.parametrize("name", SAME)
def test_a_long_file_gives_the_clean_result_too(load, name, monkeypatch):
    """With a block for each line, NumPy parses whatever it can."""
    monkeypatch.setattr(body, "_BLOCK_CHARACTERS", 1)
    monkeypatch.setattr(body, "_LAST_LINES", 1)
    test_a_file_as_people_save_it_gives_the_clean_result(load, name)


@pytest.fixture(params=["short", "long"])
def any_length(request, monkeypatch):
    if request.param == "long":
        monkeypatch.setattr(body, "_BLOCK_CHARACTERS", 1)
        monkeypatch.setattr(body, "_LAST_LINES", 4)


@pytest.fixture
def labelled(load, any_length):
    def labelled(labels, end="\n", separator=","):
        rows = [f"{label},{t}.5,0,{t}.25,0" for t, label in enumerate(labels)]
        text = "\n".join(["episode,obs,action,reward,terminated", *rows]) + end
        return load(text.replace(",", separator), columns=None)

    return labelled


@pytest.mark.parametrize("separator", ", ")
@pytest.mark.parametrize(
    "labels",
    [
        "#1 #1 #1 #2 #2 #2",
        "1 1.0 01 2.0 2 2e0",
        "0.5 0.5 0.5 0.25 0.25 0.25",
        "a a a A A A",
        "1 1 1 eval eval eval",
        "mean mean mean total total total",
        "t t t y y y",
        " ".join(str(2**60 + t // 3) for t in range(6)),
    ],
)
def test_labels_part_the_episodes(labelled, labels, separator):
    store = labelled(labels.split(), separator=separator)
    assert rows_of(store) == [[0.5, 1.5, 2.5], [3.5, 4.5, 5.5]]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("1 #1 1 2 2 2", "line 3: the labels '1' and '#1' leave in doubt"),
        ("1.1 1.1 1.10 1.10 2 2", "line 4: '1.10' .* may or may not be the label above it"),
    ],
)
def test_doubtful_labels_are_refused(labelled, labels, message):
    with pytest.raises(tt.ContractError, match=message):
        labelled(labels.split())


@pytest.mark.parametrize(
    ("labels", "line", "rows"),
    [
        ("1 1 1 2 2 Total", 7, [[0.5, 1.5, 2.5], [3.5, 4.5]]),
        ("a a a b b MEAN", 7, [[0.5, 1.5, 2.5], [3.5, 4.5]]),
        ("1 1 1 2 2 ", 7, [[0.5, 1.5, 2.5], [3.5, 4.5]]),
        ("1 1 1 2 2 Gesamt", 7, [[0.5, 1.5, 2.5], [3.5, 4.5]]),
        ("a a Subtotal b b b", 4, [[0.5, 1.5], [3.5, 4.5, 5.5]]),
    ],
)
def test_a_total_is_left_out_and_counted(labelled, labels, line, rows):
    with pytest.warns(tt.TrimtabWarning, match=f"1 row is left out, on line {line}: it starts"):
        assert rows_of(labelled(labels.split(" "))) == rows


def test_a_last_line_with_a_label_may_be_cut_short_too(load, labelled):
    with pytest.raises(tt.ContractError, match="line 4: has 2 cells"):
        labelled(["#1", "#1"], end="\n#2,5")
    with pytest.raises(tt.ContractError, match="line 4: seems to be cut short"):
        load(
            "obs,action,reward,terminated,episode\n1,0,1,0,12\n2,0,1,0,12\n3,0,1,0,1", columns=None
        )


def test_numbers_name_columns_only_if_they_count_them(load):
    columns = {"observations": ["0"], "actions": "1", "rewards": "2", "terminated": None}
    rows = "0.5,1,2,0\n1.5,0,1,2\n"
    assert rows_of(load("0,1,2,3\n" + rows, columns=columns)) == [[0.5, 1.5]]
    with pytest.raises(tt.ContractError, match="line 1: the table has no header"):
        load(rows, columns=columns)


def test_other_rows_that_are_left_out_are_counted(load, any_length):
    clean = rows_of(load(CLEAN))
    with pytest.warns(tt.TrimtabWarning, match="2 rows are left out, the first on line 6"):
        assert rows_of(load(CLEAN + "Total,0.6,2,5,0,1\nEnd of run\n")) == clean
    with pytest.warns(tt.TrimtabWarning, match="1 row is left out, on line 3: it starts with '#'"):
        assert rows_of(load(CLEAN.replace("\n1,", "\n# 9,9,9,1,9,0\n1,"))) == clean
    with pytest.warns(tt.TrimtabWarning, match="on line 7: it starts with '```'"):
        assert rows_of(load(f"```\n{CLEAN}```\n")) == clean
    with pytest.warns(tt.TrimtabWarning, match="on line 1: it is above the header"):
        assert rows_of(load("9,9,9,1,9,0\n" + CLEAN)) == clean
    with pytest.raises(tt.ContractError, match="4 rows are left out.* name it as `episode`"):
        load(CLEAN.replace("\n", "\n#")[:-1])


@pytest.mark.parametrize("extra", ["", ",7"])
def test_no_cut_in_the_last_line_goes_unnoticed(load, extra):
    rows = [f"0,0,1.5,{t}.125{extra}" for t in range(4)]
    text = "\n".join([f"terminated,action,reward,obs{extra}", *rows])
    assert rows_of(load(text, columns=None)) == [[0.125, 1.125, 2.125, 3.125]]
    for cut in range(1 + len(extra), len(rows[-1])):
        with pytest.raises(tt.ContractError, match="line 5: .*cut short"):
            load(text[:-cut], columns=None)


@pytest.mark.parametrize(
    "form",
    [
        "[{} {}]",
        "[ {}  {} ]",
        "[{}, {}]",
        '"[{},{}]"',
        "({} {})",
        '"({}, {})"',
        '"[[{}]\n [{}]]"',
        '"array([{}, {}], dtype=float32)"',
        '"[np.float64({}), np.float64({})]"',
    ],
)
def test_a_cell_may_hold_a_vector(load, any_length, form):
    rows = [f"{form.format(t / 2, -t)},[{t / 4}],1,{t == 5}" for t in range(6)]
    store = load("\n".join(["obs,action,reward,terminated", *rows]), columns=None)
    (episode,) = store.episodes()
    assert episode.observations[:-1].tolist() == [[t / 2, -t] for t in range(6)]
    assert episode.actions.tolist() == [[t / 4] for t in range(6)]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1 2 3]", "line 3: '\\[1 2 3]' in column 'obs' is not a vector of 2 numbers"),
        ("1", "line 3: '1' in column 'obs' is not a vector of 2 numbers"),
    ],
)
def test_vectors_must_have_one_size(load, cell, message):
    with pytest.raises(tt.ContractError, match=message):
        load(f"obs,action,reward,terminated\n[1 2],0,1,0\n{cell},0,1,0\n", columns=None)


def test_a_fault_far_into_a_long_file_has_its_line(load):
    rows = ["0,0.5,1.5,1,0.25,0"] * 8000
    for row, message in [
        ("0,abc,1.5,1,0.25,0", "'abc' in column 'x'"),
        ("0,nan,1.5,1,0.25,0", "observations: got a blank or nan"),
        ("0,0.5,1.5,1,0.25,2", "'2' in column 'terminated'"),
        ("0,0.5,1,5,1,0.25,0", "has 7 cells"),
    ]:
        text = "\n".join([CLEAN.splitlines()[0], "", *rows[:3000], row, *rows[3000:]])
        with pytest.raises(tt.ContractError, match=f"line 3003: {message}"):
            load(text)


@pytest.mark.parametrize("first", ["12:00", "run"])
def test_totals_and_blank_rows_below_text_are_not_data(load, any_length, first):
    rows = [f"{first},{t}.5,{t},0,1,F" for t in range(12)]
    rows[1] = f"{first},1.5D0,1,0,1D0,"
    rows[3:3], rows[6:6] = ["Mean,9,9,0,1,F"], [",,,,,"]
    with pytest.warns(tt.TrimtabWarning, match="1 row is left out, on line 5: .*'Mean'"):
        store = load("\n".join([CLEAN.splitlines()[0], *rows]))
    assert store.episodes()[0].observations.tolist() == [[t + 0.5, t] for t in range(12)]


@pytest.mark.parametrize("separator", ",;")
def test_blanks_and_comments_leave_few_blocks_to_be_read_cell_by_cell(load, monkeypatch, separator):
    monkeypatch.setattr(body, "_BLOCK_CHARACTERS", 200)
    rows = [f"{t // 5},{t}.5,{'' if t % 5 == 0 else t % 2},0.5,0,a{t // 5}" for t in range(500)]
    text = "\n".join(["episode,obs,action,reward,terminated,trial", *rows])
    text = text.replace("0\n", "0\n\n").replace("5\n", "5\n# a comment\n")
    text = text if separator == "," else text.replace(",", ";").replace(".", ",")
    with mock.patch.object(body.Body, "rows", autospec=True, side_effect=body.Body.rows) as slow:
        store = load(text, columns=None, convention="action_precedes")
    assert rows_of(store) == (np.arange(500) + 0.5).reshape(100, 5).tolist()
    assert slow.call_count <= 3


@pytest.mark.parametrize("labels", ["111222333", "aaabbbccc"])
def test_an_unused_column_of_labels_is_pointed_out(load, any_length, labels):
    rows = [f"{label},{t},{t},0,1,0" for t, label in enumerate(labels)]
    with pytest.warns(tt.TrimtabWarning, match="'trial' seems to mark episodes"):
        load("\n".join([CLEAN.splitlines()[0].replace("time", "trial"), *rows]))


def test_a_clock_that_starts_again_is_pointed_out(load, any_length):
    rows = [f"{t % 3},{t},{t},0,1,0" for t in range(9)]
    with pytest.warns(tt.TrimtabWarning, match="'time' seems to mark episodes"):
        load("\n".join([CLEAN.splitlines()[0], *rows]))
