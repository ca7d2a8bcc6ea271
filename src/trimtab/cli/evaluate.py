"""`trimtab eval`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from trimtab.cli import launch, screen
from trimtab.cli.options import AllowCode, EnvOptions, Sample, read_env_options

_VIDEO = "episode.gif"


class EvalCommand(TyperCommand):
    """Lets `--video` go without its file, which Typer cannot declare."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--video" in args:
            after = args.index("--video") + 1
            word = args[after] if after < len(args) else "-"
            if word.startswith("-") or word.endswith(".tt") or Path(word).is_dir():
                args = [*args[:after], _VIDEO, *args[after:]]
        return super().parse_args(ctx, args)


def evaluate(
    checkpoint: Annotated[
        Path,
        typer.Argument(
            metavar="CHECKPOINT",
            help="An agent, team or policy, a run's folder, or a controller as FILE.py:NAME.",
        ),
    ],
    best: Annotated[
        bool, typer.Option("--best", help="Take the run's best policy, not its last.")
    ] = False,
    video: Annotated[
        Path | None,
        typer.Option(
            metavar="[FILE]",
            help=f"Record an episode: .gif, .webp, .mp4 or .webm; {_VIDEO} if unnamed.",
        ),
    ] = None,
    env: Annotated[
        str | None,
        typer.Option(
            metavar="ID|FILE.py:CLASS", help="The environment; the one it was trained on if unset."
        ),
    ] = None,
    env_options: EnvOptions = None,
    episodes: Annotated[
        int | None, typer.Option(metavar="N", help="How many; as in the run, or 100, if unset.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Seeds the episodes; the run's seed if unset.")
    ] = None,
    sample: Sample = False,
    max_steps: Annotated[
        int | None, typer.Option(metavar="N", help="Cut an episode off after this many steps.")
    ] = None,
    allow_code: AllowCode = False,
) -> None:
    """Play episodes with a saved agent or a controller, and print their return."""
    launch.prepare()
    if video:
        _prepare_to_record()
    from trimtab.jobs.saved import Saved, checkpoint_in
    from trimtab.runs.progress import return_text
    from trimtab.runs.video import Recording

    recording = video and Recording(video)
    with screen.busy("evaluating"):
        file = checkpoint_in(checkpoint, best=best)
        saved = Saved(
            file,
            env,
            seed=seed,
            sample=sample,
            max_steps=max_steps,
            allow_code=allow_code,
            env_options=read_env_options(env_options),
        )
        filmed = recording and saved.record(recording)
        result = saved.evaluate(episodes)
    screen.show("policy", file)
    screen.show("environment", saved.env_id, "bold")
    screen.show("actions", "sampled" if sample else "greedy")
    screen.show("evaluation", result, "bold green")
    for agent, returns in result.agent_returns.items():
        screen.show("agent", f"{agent}: return {return_text(returns.mean())}")
    low, high = return_text(result.returns.min()), return_text(result.returns.max())
    screen.show("episodes", f"worst {low}, best {high}, mean length {result.lengths.mean():,.1f}")
    if recording and filmed:
        episode = f"return {return_text(filmed.mean)} in {filmed.lengths[0]:,} steps"
        screen.show("video", f"{video}: {episode}, {recording.seconds:.1f} s")


def _prepare_to_record() -> None:
    """A recording needs no window and no sound, and a cluster's nodes have neither."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    # Otherwise ffmpeg is started by a true fork, which JAX's threads do not survive.
    os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")
