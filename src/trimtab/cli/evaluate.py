"""`trimtab eval`."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import launch, screen


def evaluate(
    checkpoint: Annotated[
        Path,
        typer.Argument(metavar="CHECKPOINT", help="An agent, team or policy, or a run's folder."),
    ],
    env: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The environment; the one it was trained on if unset."),
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(metavar="N", help="How many; as in the run, or 100, if unset.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Seeds the episodes; the run's seed if unset.")
    ] = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Draw actions from the policy, not the best ones.")
    ] = False,
    max_steps: Annotated[
        int | None, typer.Option(metavar="N", help="Cut an episode off after this many steps.")
    ] = None,
    allow_code: Annotated[
        bool,
        typer.Option("--allow-code", help="Import the modules that the checkpoint names."),
    ] = False,
) -> None:
    """Play episodes with a saved agent, and print their return."""
    launch.prepare()
    from trimtab.runs.progress import return_text
    from trimtab.runs.saved import evaluate_saved

    with screen.busy("evaluating"):
        env_id, result = evaluate_saved(
            checkpoint,
            env,
            episodes=episodes,
            seed=seed,
            sample=sample,
            max_steps=max_steps,
            allow_code=allow_code,
        )
    screen.show("environment", env_id, "bold")
    screen.show("actions", "sampled" if sample else "greedy")
    screen.show("evaluation", result, "bold green")
    for agent, returns in result.agent_returns.items():
        screen.show("agent", f"{agent}: return {return_text(returns.mean())}")
    worst, best = return_text(result.returns.min()), return_text(result.returns.max())
    screen.show("episodes", f"worst {worst}, best {best}, mean length {result.lengths.mean():,.1f}")
