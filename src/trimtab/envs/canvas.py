"""Rectangles, lines and discs on an RGB array, with NumPy alone."""

import numpy as np
from numpy.typing import NDArray

Colour = tuple[int, int, int]
Image = NDArray[np.uint8]
Point = tuple[float, float]

PAPER: Colour = (245, 245, 240)
INK: Colour = (60, 64, 72)
GREY: Colour = (200, 202, 205)
BLUE: Colour = (30, 100, 220)
GREEN: Colour = (70, 190, 110)
RED: Colour = (205, 60, 50)
AMBER: Colour = (240, 180, 60)


class Canvas:
    """A view of the world from `low` to `high`, with y upwards and `scale` pixels to the unit.

    Edges are smoothed, and whatever lies outside the view is cut off.
    """

    def __init__(self, low: Point, high: Point, scale: float) -> None:
        width, height = (round((end - start) * scale) for start, end in zip(low, high, strict=True))
        self.image: Image = np.full((height, width, 3), PAPER, np.uint8)
        self._pixel = 1 / scale
        self._x = low[0] + (np.arange(width) + 0.5) * self._pixel
        self._y = high[1] - (np.arange(height) + 0.5) * self._pixel

    def rectangle(self, low: Point, high: Point, colour: Colour) -> None:
        patch, x, y = self._around(low, high, 0.0)
        outside_x = np.maximum(low[0] - x, x - high[0])
        outside_y = np.maximum(low[1] - y, y - high[1])
        self._paint(patch, np.maximum(outside_x, outside_y), colour)

    def line(self, start: Point, end: Point, width: float, colour: Colour) -> None:
        """A line with round ends."""
        patch, x, y = self._around(start, end, width / 2)
        x, y = x - start[0], y - start[1]
        dx, dy = end[0] - start[0], end[1] - start[1]
        along = np.clip((x * dx + y * dy) / (dx * dx + dy * dy or 1.0), 0, 1)
        self._paint(patch, np.hypot(x - along * dx, y - along * dy) - width / 2, colour)

    def disc(self, centre: Point, radius: float, colour: Colour) -> None:
        self.line(centre, centre, 2 * radius, colour)

    def _around(
        self, corner: Point, opposite: Point, margin: float
    ) -> tuple[Image, NDArray[np.floating], NDArray[np.floating]]:
        """The pixels within `margin` of a box, as a view, and their coordinates."""
        margin += self._pixel
        left, right = sorted((corner[0], opposite[0]))
        bottom, top = sorted((corner[1], opposite[1]))
        columns = slice(*np.searchsorted(self._x, (left - margin, right + margin)))
        rows = slice(*np.searchsorted(-self._y, (-top - margin, margin - bottom)))
        return self.image[rows, columns], self._x[None, columns], self._y[rows, None]

    def _paint(self, patch: Image, distance: NDArray[np.floating], colour: Colour) -> None:
        """Blend `colour` in by each pixel's distance outside the shape."""
        cover = np.clip(0.5 - distance / self._pixel, 0, 1)[..., None]
        patch[...] = np.rint(patch * (1 - cover) + cover * colour)
