"""`tt.fit`."""

from trimtab.agent import logs
from trimtab.agent.agent import Agent, core_of
from trimtab.data.store import Store
from trimtab.errors import ConfigError


def fit(agent: Agent, store: Store, updates: int | None = None) -> dict[str, float]:
    """Learn from a log alone, and return the last metrics. It is collective under MPI.

    `IQL` is made for this. Any other off-policy algorithm is held near the logged actions, as in
    TD3+BC. The agent can go on learning online, and then explores near what it has learned.

    Args:
        agent: What learns. Its learning rate falls evenly to 0 over this call.
        store: The log, in the agent's spaces. It is not kept.
        updates: Gradient steps. By default 40 passes over the log, within 2,000 to 20,000.
    """
    if not isinstance(agent, Agent):
        raise ConfigError(f"expected an Agent to fit, got {agent!r:.80}.")
    core = core_of(agent)
    return core.calls.run(logs.fit, core, store, updates, lambda *_: None)
