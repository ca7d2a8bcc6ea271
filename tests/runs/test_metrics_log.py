import math

import numpy as np
import pytest

from trimtab import TrimtabError
from trimtab.jobs.metrics_log import MetricsLog, read_metrics, report_cells
from trimtab.runs import Report


def report(steps, returns, metrics):
    return Report(
        steps=steps,
        updates=0,
        episodes=len(returns),
        mean_return=0.0,
        seconds=1.0,
        steps_per_second=1.0,
        returns=np.array(returns, float),
        lengths=np.ones(len(returns), int),
        metrics=metrics,
    )


def test_metrics_that_appear_late_get_a_column_and_names_stay_text(tmp_path):
    log = MetricsLog(path := tmp_path / "metrics.csv")
    log.add(report_cells(report(123_456_789, [], {})))
    log.add(report_cells(report(2, [1, 4], {"loss": 0.5, '=a,"b"': 1, "steps": 9})))
    log.add(report_cells(report(3, [2], {"loss": 0.25})))
    first, second, third = read_metrics(path)
    assert first["steps"] == 123_456_789
    assert math.isnan(first["return_mean"])
    assert math.isnan(first["loss"])
    assert [second[key] for key in ("return_min", "return_mean", "return_max")] == [1, 2.5, 4]
    assert (second['\'=a,"b"'], second["steps"], second["agent_steps"]) == (1, 2, 9)
    assert third["loss"] == 0.25
    assert [file.name for file in tmp_path.iterdir()] == ["metrics.csv"]


def test_no_name_can_start_a_formula_or_a_line(tmp_path):
    names = [" =a", "b;@c", "d\r\n+e", "\t-f", "g\x1b[2J"]
    MetricsLog(path := tmp_path / "metrics.csv").add(dict.fromkeys(["steps", *names], "1"))
    header, _ = path.read_text().splitlines()
    assert header == r"""steps,' =a,"b;'@c",d\r\n+e,\t-f,g\x1b[2J"""


@pytest.mark.parametrize(
    "text",
    [
        "steps,a,b\r\n1,0.5,\r\n2,1,1\r\n3,1,1\r\n1",
        "steps,a,b\r\n1,0.5,\r\n2,1,1\r\n3,1,1e-",
        "steps,a,b\r\n1,0.5,\r\n2,1,1\r\n\0\0\0",
        "\ufeffsteps,a,b\n1,0.5,\n\n2,1,1",
        "steps;a;b\n1;0,5;\n2;1;1\n",
    ],
)
def test_a_table_that_was_cut_short_or_saved_again_goes_on(tmp_path, text):
    (path := tmp_path / "metrics.csv").write_bytes(text.encode())
    log = MetricsLog(path)
    assert log.resume(2) == {"steps": 2, "a": 1, "b": 1}
    log.add({"steps": "3", "b": "7"})
    assert path.read_text() == "steps,a,b\n1,0.5,\n2,1,1\n3,,7\n"


def test_damage_within_a_table_is_named_and_left_alone(tmp_path):
    (path := tmp_path / "metrics.csv").write_text(text := "steps,a\n1,1\n2\n3,1\n")
    with pytest.raises(TrimtabError, match="row 3"):
        MetricsLog(path).resume(1)
    assert path.read_text() == text
