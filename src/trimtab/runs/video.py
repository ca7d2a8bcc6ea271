"""Record what an environment draws, as an animated picture or a film."""

import importlib.util
import math
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from trimtab.errors import ConfigError, TrimtabError, reason_of
from trimtab.files.replacing import replace_bytes

_PICTURES = (".gif", ".webp")
_FILMS = {".mp4": "libx264", ".webm": "libvpx-vp9"}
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
        if self._suffix in _FILMS and importlib.util.find_spec("imageio_ffmpeg") is None:
            raise ConfigError(
                f"--video: {self._suffix} needs ffmpeg. Install it with "
                "`pip install imageio-ffmpeg`, or name a .gif."
            )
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
                if self._suffix in _FILMS:
                    _encode(self.frames, rate, draft)
                else:
                    first, *rest = self.frames
                    duration = round(1000 / rate)
                    first.save(draft, save_all=True, append_images=rest, duration=duration, loop=0)
                replace_bytes(self.path, draft.read_bytes())
        except (OSError, RuntimeError) as error:  # The second is how imageio_ffmpeg fails.
            raise TrimtabError(f"cannot write {self.path}: {reason_of(error)}.") from None


def _encode(frames: Sequence[Image.Image], rate: float, path: Path) -> None:
    import imageio_ffmpeg

    writer = imageio_ffmpeg.write_frames(
        str(path),
        frames[0].size,
        fps=rate,
        codec=_FILMS[path.suffix],
        quality=None,
        # Players want even sides. Padding gets them without blurring the picture.
        macro_block_size=1,
        output_params=["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2"],
        ffmpeg_log_level="error",
    )
    with closing(writer):
        writer.send(None)
        for frame in frames:
            writer.send(frame.tobytes())
    # The writer does not look at ffmpeg's exit status.
    if imageio_ffmpeg.count_frames_and_secs(str(path))[0] != len(frames):
        raise OSError("ffmpeg did not write every frame")
