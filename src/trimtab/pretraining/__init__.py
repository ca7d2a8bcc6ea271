"""Self-supervised pretraining of an encoder on logged steps."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from trimtab.algorithms.sgi import SGI
from trimtab.data.store import Store
from trimtab.errors import ConfigError, ContractError
from trimtab.files.archive import PathLike
from trimtab.pretraining.config import PretrainConfig
from trimtab.pretraining.run import Run, check_files

__all__ = ["pretrain"]


def pretrain(
    data: Store | PathLike,
    out: PathLike,
    updates: int = 10_000,
    *,
    sgi: SGI | None = None,
    encoder: Any = None,
    part: str | None = None,
    frame_stack: int = 1,
    normalize_observations: bool | Literal["auto"] = "auto",
    mask: str | None = None,
    critic_only: str | Sequence[str] = (),
    held_out: float = 0.05,
    every: int = 1000,
    seed: int | None = None,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    on_report: Callable[[dict[str, float]], object] | None = None,
) -> list[dict[str, float]]:
    """Train an encoder on `data` and save it as `out`, for `tt.encoders.Pretrained(path=out)`.

    Returns every report, from the one before the first update.

    Args:
        data: A store, or a path that `tt.Store.load` opens without options.
        updates: Gradient steps in all, with those before a resume.
        sgi: The objectives, their weights and the optimiser.
        encoder: As an agent's. By default an MLP of two layers of 128.
        part: The path of the one leaf or branch of the observation to encode. Other paths then
            start from there.
        frame_stack, normalize_observations, mask, critic_only: Those that the agent will have.
        held_out: The share of the steps that is only measured on.
        every: Updates from one report and checkpoint to the next.
        resume: Carry on from `out` if it exists, exactly as an unbroken run would.
        overwrite: Replace `out`, at the first checkpoint.
        on_report: Called with each new report.
    """
    config = PretrainConfig(
        updates=updates,
        sgi=sgi or SGI(),
        encoder=encoder,
        part=part,
        frame_stack=frame_stack,
        normalize_observations=normalize_observations,
        mask=mask,
        critic_only=critic_only,  # type: ignore[arg-type]
        held_out=held_out,
        every=every,
        seed=seed,
        device=device,
    )
    if not isinstance(data, Store | str | os.PathLike):
        raise ContractError(
            f"data: expected a tt.Store or a path, got {type(data).__name__}. "
            "Pass agent.store, or build one with tt.Store.from_arrays."
        )
    if not isinstance(out, str | os.PathLike):
        raise ConfigError(f"expected the path of the file to write, got {out!r}.", ("out",))
    source = None if isinstance(data, Store) else Path(data).expanduser()
    check_files(out := Path(out).expanduser(), source, resume=resume, overwrite=overwrite)
    run = Run(data if isinstance(data, Store) else Store.load(data), out, config, resume=resume)
    for report in run.reports():
        if on_report is not None:
            on_report(report)
    return run.history
