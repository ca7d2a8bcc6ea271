import re
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence
from support import job_envs  # noqa: F401
from support.commands import line_of

from trimtab.runs import video


@pytest.fixture
def run(trimtab, no_curve):
    trimtab("train Walk-v0 --algo q_learning --steps 9 --set run.eval_episodes=1 --out run")


def length_in(output):
    return int(re.search(r"in (\d+) steps", line_of("video", output))[1])


@pytest.mark.parametrize("line", ["run --video", "--video run", "run --video --seed 0"])
def test_a_gif_holds_each_frame_of_the_first_episode(trimtab, run, line):
    status, output, _ = trimtab(f"eval {line}")
    assert status == 0
    assert line_of("evaluation", output) == line_of("evaluation", trimtab("eval run")[1])
    assert f"mean length {length_in(output)}.0" in output
    with Image.open("episode.gif") as gif:
        times = [np.min(frame.convert("L")) // 8 for frame in ImageSequence.Iterator(gif)]
        assert (times, gif.info["duration"]) == ([*range(length_in(output) + 1)], 100)


@pytest.mark.parametrize("file", ["films/walk.mp4", "walk.webm"])
def test_a_film_plays_back(trimtab, run, file):
    imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")
    output = trimtab(f"eval run --video {file}")[1]
    facts, *frames = imageio_ffmpeg.read_frames(file)
    assert (facts["size"], facts["fps"], len(frames)) == ((46, 16), 10, length_in(output) + 1)


def test_a_long_episode_is_thinned_evenly(trimtab, run, monkeypatch):
    monkeypatch.setattr(video, "_MOST_BYTES", 3 * 15 * 45 * 3)
    length = length_in(trimtab("eval run --video")[1])
    with Image.open("episode.gif") as gif:
        times = [np.min(frame.convert("L")) // 8 for frame in ImageSequence.Iterator(gif)]
        assert 1 < len(times) <= 3 < length
        assert times == [*range(0, length + 1, gif.info["duration"] // 100)]


def test_what_cannot_be_recorded_is_refused(trimtab, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert "pip install imageio-ffmpeg" in trimtab("eval run --video a.mp4")[2]
    assert "draws no pictures" in trimtab("eval run --env trimtab/Bandit-v0 --video")[2]
    assert "cannot write run/agent.tt/a.gif" in trimtab("eval run --video run/agent.tt/a.gif")[2]
    assert [path.name for path in Path().iterdir()] == ["run"]
