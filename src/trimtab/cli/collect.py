"""`trimtab collect`."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import launch, screen
from trimtab.cli.options import AllowCode, EnvOptions, Replace, Sample, read_env_options


def collect(
    env: Annotated[str, typer.Argument(metavar="ENV_ID", help="A Gymnasium id, or FILE.py:CLASS.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to save the store.")],
    steps: Annotated[
        str, typer.Option(metavar="N", help="Transitions to record, such as 1e5.")
    ] = "10000",
    policy: Annotated[
        Path | None,
        typer.Option(
            metavar="CHECKPOINT",
            help="A saved agent or policy, or a run's folder; random if unset.",
        ),
    ] = None,
    sample: Sample = False,
    epsilon: Annotated[
        float, typer.Option(metavar="P", help="How often a random action replaces the policy's.")
    ] = 0.0,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the episodes and actions.")] = 0,
    env_options: EnvOptions = None,
    overwrite: Replace = False,
    allow_code: AllowCode = False,
) -> None:
    """Record a random or a trained policy, and save the steps as a store."""
    launch.prepare()
    from trimtab.data.store import Store, ring_of
    from trimtab.data.summary import Summary
    from trimtab.files.outputs import check_out
    from trimtab.jobs import collecting

    if policy:
        from trimtab.jobs.saved import checkpoint_in

        policy = checkpoint_in(policy)
    check_out(out, "steps.tt", policy, "policy", overwrite=overwrite)

    def salvage(store: Store) -> None:
        store.save(out)
        screen.show("saved", f"{out}, with the {len(store):,} steps before the failure", "yellow")

    with (stop := launch.StopRequest()).listening(), screen.busy("collecting"):
        store = collecting.collect(
            env,
            steps,
            env_options=read_env_options(env_options),
            seed=seed,
            checkpoint=policy,
            sample=sample,
            epsilon=epsilon,
            allow_code=allow_code,
            stop=stop,
            salvage=salvage,
        )
        store.save(out)
    screen.show("environment", env, "bold")
    screen.show("policy", "random" if policy is None else policy)
    for label, text in Summary(ring_of(store)).lines:
        screen.show(label, text)
    screen.show("saved", out, "bold green")
    if stop.signal:
        raise typer.Exit(128 + stop.signal)
