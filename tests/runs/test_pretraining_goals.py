import jax
import numpy as np
import pytest

import trimtab as tt
from trimtab.jobs.collecting import collect
from trimtab.maths.latents import standardized, unit
from trimtab.pretraining.config import PretrainConfig
from trimtab.pretraining.run import Run

MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


@pytest.mark.usefixtures("optimizing_compiler")
def test_the_goal_objective_learns_the_way_from_any_cell_to_any_other(tmp_path):
    data = collect("trimtab/GridWorld-v0", 1500, env_options={"size": 3, "goals": []})
    small = {"batch_size": 32, "head_size": 48, "learning_rate": 5e-3, "spr_tau": 0.1, "gamma": 0.7}
    sgi = tt.SGI(spr_weight=0, inverse_weight=0, **small)
    config = PretrainConfig(updates=1500, sgi=sgi, encoder=tt.encoders.MLP(hidden=32), seed=0)
    run = Run(data, tmp_path / "encoder.tt", config, resume=False)
    list(run.reports())
    saved, packings = run.trainer.state()["weights"], run.trainer.engine.programs.packings
    encoder, heads = (packings[n].unpack(packings[n].from_names(saved[n])) for n in packings)
    start, goal = np.nonzero(1 - np.eye(9))

    @jax.jit
    def values():
        latents = encoder((np.arange(9)[:, None],))
        states, latents = (
            standardized(x, np.ones(9, bool)) for x in (heads.projection(latents), latents)
        )
        logits = heads.goal(states[start], unit(latents[goal]), np.tile(np.eye(4), (72, 1, 1)))
        return jax.nn.softmax(logits) @ np.arange(logits.shape[-1])

    way = np.subtract(np.divmod(goal, 3), np.divmod(start, 3)).T
    nearer = (MOVES[np.argmax(values(), axis=1)] * way).sum(axis=1) > 0
    assert nearer.mean() > 0.9  # Of random moves, 0.375 would be.
