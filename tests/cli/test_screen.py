import pytest
from support.serving import eventually

from trimtab.cli import screen
from trimtab.errors import ConfigError

WORDS = "one two three four five six seven"


@pytest.fixture
def printed(monkeypatch, capsys):
    """What a call prints, 30 columns wide, on a terminal or in a log."""

    def printed(call, *arguments, terminal):
        monkeypatch.delenv("FORCE_COLOR", raising=False)
        monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setenv("COLUMNS", "30")
        call(*arguments)
        return screen.plain("".join(capsys.readouterr())).splitlines()

    return printed


def test_a_terminal_gets_whole_words_and_a_log_one_line(printed):
    assert printed(screen.show, "count", WORDS, terminal=True) == [
        "count        one two three",
        "             four five six",
        "             seven",
    ]
    assert printed(screen.show, "count", WORDS, terminal=False) == [f"count        {WORDS}"]


def test_what_is_to_be_copied_is_never_broken(printed):
    error = ConfigError(f"it failed badly. Run `{WORDS}`.")
    assert printed(screen.show_error, error, terminal=True) == [
        "error: it failed badly. Run",
        f"       `{WORDS}`.",
    ]
    assert printed(screen.show_command, "to go on", f"go '{WORDS}'", terminal=True) == [
        f"to go on     go '{WORDS}'"
    ]


def test_a_spinner_is_erased_before_a_line_is_printed(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    drawn = []
    with screen.busy("working"):
        eventually(lambda: drawn.append(capsys.readouterr().out) or "working" in "".join(drawn))
        screen.show("count", "one")
    before, found, _ = "".join([*drawn, capsys.readouterr().out]).partition("count")
    assert found
    assert "working" not in before.rpartition("\x1b[2K")[2]
