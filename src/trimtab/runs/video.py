"""Record what an environment draws, as an animated picture or a film."""

import math
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from trimtab.errors import ConfigError, TrimtabError, reason_of
from trimtab.files.replacing import replace_bytes

_PICTURES, _FILMS = (".gif", ".webp"), (".mp4", ".webm")
_DEFAULT_RATE = 30
_MOST_BYTES = 2**29
# Browsers slow down a GIF whose frames last under 20 ms.
_FASTEST_GIF = 50


class Recording:
    """Frames for the file at `path`. A long episode keeps every second one, then every fourth..."""

    def __init__(self, path: Path) -> None:
        self.path, self._suffix = path, path.suffix.lower()
        if self._suffix not in (*_PICTURES, *_FILMS):
            known = ", ".join((*_PICTURES, *_FILMS))
            raise ConfigError(f"--video: expected a name that ends in {known}; got {path}.")
        self._ffmpeg = _find_ffmpeg(self._suffix) if self._suffix in _FILMS else None
        self.frames: list[Image.Image] = []
        self._rate, self._stride, self._seen = float(_DEFAULT_RATE), 1, 0

    def watch(self, env: Any) -> Any:
        """Have `env` draw itself after each reset and step. It serves PettingZoo's as well."""
        self._rate = float(env.metadata.get("render_fps") or _DEFAULT_RATE)
        if self._suffix == ".gif":
            self._stride = math.ceil(self._rate / _FASTEST_GIF)

        def then_draw(call: Any) -> Any:
            def drawing(*arguments: Any, **options: Any) -> Any:
                result = call(*arguments, **options)
                if self._seen % self._stride == 0:
                    self._add(env.render())
                self._seen += 1
                return result

            return drawing

        first_reset, reset = then_draw(env.reset), env.reset
        env.step = then_draw(env.step)
        env.reset = lambda **options: (reset if self._seen else first_reset)(**options)
        return env

    def _add(self, frame: Any) -> None:
        pixels = np.asarray(frame)
        if pixels.ndim not in (2, 3) or pixels.dtype != np.uint8:
            got = "None" if frame is None else f"{pixels.dtype} of shape {pixels.shape}"
            raise TrimtabError(f"--video: expected render() to give a uint8 picture, got {got}.")
        picture = Image.fromarray(pixels.squeeze(-1) if pixels.shape[2:] == (1,) else pixels)
        self.frames.append(picture.convert("RGB").resize((self.frames or [picture])[0].size))
        if len(self.frames) * pixels.nbytes > _MOST_BYTES:
            self.frames, self._stride = self.frames[::2], self._stride * 2

    @property
    def seconds(self) -> float:
        return len(self.frames) * self._stride / self._rate

    def save(self) -> None:
        rate = self._rate / self._stride
        try:
            with tempfile.TemporaryDirectory() as folder:
                draft = Path(folder, f"video{self._suffix}")
                if self._ffmpeg:
                    _encode(self._ffmpeg, self.frames, rate, draft)
                else:
                    first, *rest = self.frames
                    duration = round(1000 / rate)
                    first.save(draft, save_all=True, append_images=rest, duration=duration, loop=0)
                replace_bytes(self.path, draft.read_bytes())
        except OSError as error:
            raise TrimtabError(f"cannot write {self.path}: {reason_of(error)}.") from None


def _find_ffmpeg(suffix: str) -> str:
    with suppress(ImportError, RuntimeError):
        import imageio_ffmpeg

        return str(imageio_ffmpeg.get_ffmpeg_exe())
    if found := shutil.which("ffmpeg"):
        return found
    raise ConfigError(
        f"--video: {suffix} needs ffmpeg. Install it with `pip install imageio-ffmpeg`, "
        "or name a .gif."
    )


def _encode(ffmpeg: str, frames: Sequence[Image.Image], rate: float, path: Path) -> None:
    size = "{}x{}".format(*frames[0].size)
    source = f"-f rawvideo -pix_fmt rgb24 -s {size} -r {rate} -i -"
    # Players want this pixel format, and it wants even sides.
    target = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p"
    command = [ffmpeg, "-loglevel", "error", *source.split(), *target.split(), str(path)]
    pixels = b"".join(frame.tobytes() for frame in frames)
    done = subprocess.run(command, input=pixels, capture_output=True, check=False)
    if done.returncode:
        raise TrimtabError(f"ffmpeg failed: {done.stderr.decode(errors='replace').strip()}")
