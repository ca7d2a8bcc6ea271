import io

import pytest

from trimtab.files.text import decoded

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def read(content):
    return decoded(io.BytesIO(content)).read()


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize(
    "text",
    [
        "",
        "# α,β\nalgorithm: sac\n\n",
        "Δp (Pa),u,r\n1,2,3\n",
        "out: 温度😀",
        "ΔT,u\n1,2\n",
        "a: °C\n",
    ],
)
def test_unicode_is_never_taken_for_another_encoding(text, encoding):
    assert read(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("shift", range(3))
def test_a_long_file_is_judged_by_its_start(encoding, shift):
    text = "x" * shift + "Düse,°C\n" + "€€,1.5\n" * 9000
    assert read(text.replace("\n", "\r\n").encode(encoding)) == text


def test_bytes_of_another_encoding_spoil_only_themselves():
    assert read("# 温度 。、\na: 1\n".encode("shift_jis")).endswith("\na: 1\n")


@pytest.mark.parametrize("text", ["é", "a: °C\n", "T [°C];µ;m²\n1;2;33\n", "# “x” – y\na: 1\n"])
def test_what_excel_writes_on_a_western_windows(text):
    assert read(text.encode("cp1252")) == text


def test_utf_8_may_first_show_far_into_a_file():
    text = "a,b\n" + "1.5,2\n" * 20_000 + "ΔT\n"
    assert read(text.encode()) == text
