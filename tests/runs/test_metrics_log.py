import math

import numpy as np

from trimtab.runs import Report
from trimtab.runs.metrics_log import MetricsLog, read_metrics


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
    log.add(report(123_456_789, [], {}))
    log.add(report(2, [1, 4], {"loss": 0.5, '=a,"b"': 1, "steps": 9}))
    log.add(report(3, [2], {"loss": 0.25}))
    first, second, third = read_metrics(path)
    assert first["steps"] == 123_456_789
    assert math.isnan(first["return_mean"])
    assert math.isnan(first["loss"])
    assert [second[key] for key in ("return_min", "return_mean", "return_max")] == [1, 2.5, 4]
    assert (second['\'=a,"b"'], second["steps"], second["agent_steps"]) == (1, 2, 9)
    assert third["loss"] == 0.25
    assert [file.name for file in tmp_path.iterdir()] == ["metrics.csv"]
