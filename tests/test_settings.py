import pickle

import numpy as np
import pytest
from support.nests import refusal

import trimtab as tt
from trimtab.errors import nearest, suggest
from trimtab.settings import Count, Fraction, Settings, Widths


class Inner(Settings):
    size: Count


class Example(Settings):
    rate: Fraction = 0.5
    size: Count = 1
    hidden: Widths = ()
    inner: Inner | None = None


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        *(("size", size, 100_000) for size in (1e5, "1e5", "100_000", np.int32(100_000), "1.0D5")),
        *(("rate", rate, 0.25) for rate in ("2.5e-1", "2.5D-1", np.float32(0.25))),
        *(("hidden", width, (8,)) for width in (8, 8.0, "8", np.int64(8), [8], np.array([8]))),
    ],
)
def test_numbers_as_people_write_them(name, given, value):
    got = getattr(Example(**{name: given}), name)
    assert (got, repr(got)) == (value, repr(value))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rat": 1}, "rat: unknown setting. Did you mean 'rate'?"),
        ({"zzz": 1}, "zzz: unknown setting. Choose from: rate, size, hidden, inner."),
        ({"rate": 2}, "rate: expected less than or equal to 1; got 2."),
        ({"rate": "nan"}, "rate: expected a finite number; got nan."),
        ({"rate": "0,5"}, "rate: expected a number, got '0,5'. Write a decimal point, and no sep"),
        ({"size": "10k"}, "size: expected a number, got '10k'. Write 10000."),
        ({"size": "1.5M"}, "size: expected a number, got '1.5M'. Write 1500000."),
        ({"hidden": "64,64"}, "hidden: expected a number or a list, got '64,64'. Put several"),
        ({"size": True}, "size: expected a number, got True."),
        ({"size": 1.5}, "size: expected a valid integer, got a number with a fractional part"),
        ({"hidden": [4, 0]}, "hidden.1: expected greater than or equal to 1; got 0."),
        ({"inner": {}}, "inner.size: this setting is required."),
        ({"inner": {"sise": 1}}, "inner.sise: unknown setting. Did you mean 'size'?"),
        ([1], "expected `key: value` settings, got [1]."),
    ],
)
def test_mistakes_name_their_key(values, message):
    assert refusal(tt.ConfigError, Example.parse, values).startswith(message)


def test_settings_are_frozen_and_copied_with_checks():
    settings = Example(size=3, inner={"size": 2})
    assert ".replace(rate=...)" in refusal(tt.ConfigError, setattr, settings, "rate", 1)
    assert "by name only" in refusal(tt.ConfigError, Example, 0.5)
    assert "rate: " in refusal(tt.ConfigError, settings.replace, rate=2)
    assert settings.replace(rate=1) == Example(rate=1, size=3, inner=Inner(size=2))
    assert settings.to_data() == {"rate": 0.5, "size": 3, "hidden": [], "inner": {"size": 2}}
    assert Example.parse(settings.to_data()).to_data() == settings.to_data()


def test_every_error_is_a_trimtab_error_and_can_cross_processes():
    for kind in (tt.ContractError, tt.ConfigError, tt.CheckpointError, tt.DivergedError):
        assert issubclass(kind, tt.TrimtabError)
    error = pickle.loads(pickle.dumps(tt.ConfigError("too big.", ("a",)).under("b", 0)))
    assert (str(error), error.reason, error.path) == ("b.0.a: too big.", "too big.", ("b", 0, "a"))


def test_suggestions_ignore_case():
    assert suggest("GAMA", ["tau", "gamma"]) == "Did you mean 'gamma'?"
    assert suggest("uv", ["UV", "W"]) == "Did you mean 'UV'?"


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("action_repeat", None),
        ("learning_rate_decay", None),
        ("reward_scale", None),
        ("frame_skip", None),
        ("batch_norm", None),
        ("actoin", "action"),
        ("action_space", "action"),
        ("LearningRate", "learning_rate"),
        ("leraning-rat", "learning_rate"),
        ("lr", "learning_rate"),
        ("hidden_sizes", "hidden"),
        ("ent_coef", "entropy_coef"),
        ("batch", "batch_size"),
        ("tua", "tau"),
        ("CartPole-v9", "CartPole-v1"),
    ],
)
def test_a_name_with_another_meaning_is_not_suggested(given, meant):
    valid = "action learning_rate reward_limit frame_stack batch_size hidden entropy_coef tau"
    assert nearest(given, [*valid.split(), "CartPole-v1"]) == meant
