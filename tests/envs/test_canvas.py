import numpy as np
import pytest

from trimtab.envs.canvas import PAPER, Canvas

BLACK = (0, 0, 0)


def covered(canvas):
    return 1 - canvas.image[..., 0] / PAPER[0]


def test_y_points_up_and_shapes_are_cut_at_the_edge():
    canvas = Canvas((0, 0), (4, 3), scale=1)
    canvas.rectangle((-5, -5), (2, 1), BLACK)
    canvas.disc((100, 100), 1, BLACK)
    assert covered(canvas).tolist() == [[0, 0, 0, 0], [0, 0, 0, 0], [1, 1, 0, 0]]


def test_a_line_covers_its_length_and_two_round_ends():
    canvas = Canvas((-1, -1), (5, 5), scale=20)
    canvas.line((3, 0), (0, 4), 1.0, BLACK)
    assert covered(canvas).sum() / 20**2 == pytest.approx(5 + np.pi / 4, rel=0.005)
