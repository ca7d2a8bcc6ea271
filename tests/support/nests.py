"""Nested values for tests: drawing them, mapping over them and comparing them."""

import json
import zipfile

import numpy as np
import pytest
from gymnasium.spaces import Dict, Tuple


def sample(space, leading=()):
    """Draws from the space's own generator, with `leading` axes on every leaf."""
    if isinstance(space, Dict):
        return {key: sample(member, leading) for key, member in space.items()}
    if isinstance(space, Tuple):
        return tuple(sample(member, leading) for member in space)
    draws = [space.sample() for _ in range(int(np.prod(leading)))]
    return np.array(draws, space.dtype).reshape(leading + space.shape)


def each(function, tree, *others):
    if isinstance(tree, dict):
        return {key: each(function, tree[key], *(other[key] for other in others)) for key in tree}
    if isinstance(tree, tuple):
        return tuple(each(function, *items) for items in zip(tree, *others, strict=True))
    return function(tree, *others)


def assert_same(got, expected, where="value"):
    """The same structure, shapes and dtypes, and exactly the same values."""
    if isinstance(expected, dict):
        assert got.keys() == expected.keys(), where
        for key in expected:
            assert_same(got[key], expected[key], f"{where}/{key}")
    elif isinstance(expected, tuple | list):
        assert type(got) is type(expected), where
        assert len(got) == len(expected), where
        for i, item in enumerate(expected):
            assert_same(got[i], item, f"{where}/{i}")
    else:
        got, expected = np.asarray(got), np.asarray(expected)
        same = (got.shape, got.dtype, got.tolist()) == (
            expected.shape,
            expected.dtype,
            expected.tolist(),
        )
        assert same, f"{where}: {got!r} is not {expected!r}"


def refusal(error, function, *arguments, **options):
    """The message with which the call is refused."""
    with pytest.raises(error) as caught:
        function(*arguments, **options)
    return str(caught.value)


def episodes(store):
    return [vars(episode) for episode in store.episodes()]


def read_checkpoint(path):
    """The manifest with its arrays in place, read as docs/checkpoints.md says and no other way."""
    with zipfile.ZipFile(path) as archive:

        def resolve(node):
            if "$array" not in node:
                return node
            with archive.open(node["$array"]) as member:
                return np.load(member, allow_pickle=False)

        return json.loads(archive.read("manifest.json"), object_hook=resolve)
