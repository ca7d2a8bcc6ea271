"""The pretraining benchmark's bookkeeping. The training itself is too long for tests."""

from importlib import import_module


def test_the_page_shows_the_stored_runs_of_every_method_and_seed():
    bench, report = import_module("pretraining"), import_module("pretraining_report")
    runs, page = report.stored_runs(bench.RESULTS), report.PAGE.read_text("utf-8")
    for task, methods in bench.METHODS.items():
        seeds = list(range(bench.SEEDS[task]))
        assert {name: sorted(x) for name, x in runs[task].items()} == dict.fromkeys(methods, seeds)
    assert all(table in page for table in report.tables(runs).values())
