"""A job that resumes builds its agent anew, only to compare it with the checkpoint's.

By then the files of its first weights may be gone. The checkpoint holds all that they did.
"""

from pathlib import Path
from typing import Any

from trimtab.agent.pretrained import held_instead
from trimtab.config.config import Config
from trimtab.encoders import Pretrained
from trimtab.files.archive import PathLike, open_archive


def without_gone_files(config: Config, checkpoint: PathLike) -> dict[str, Any]:
    """Overrides under which `config` can be built. Unless there are none, never train that."""
    with open_archive(checkpoint, "agent", "team") as archive:
        saved = archive.manifest["config"]
        overrides = _encoders("encoder", config.encoder, saved["encoder"])
        if (team := getattr(config, "team", None)) and "team" in saved:
            theirs = saved["team"]["critic_encoder"]
            overrides |= _encoders("team.critic_encoder", team.critic_encoder, theirs)
    weights = config.weights
    if weights and weights == saved.get("weights") and not Path(weights).expanduser().exists():
        overrides["weights"] = None
    return overrides


def _encoders(key: str, ours: Any, saved: Any) -> dict[str, Any]:
    def one(encoder: Any, theirs: Any) -> Any:
        return (isinstance(encoder, Pretrained) and held_instead(encoder, theirs)) or encoder

    if isinstance(ours, dict) and isinstance(saved, dict):
        found = {path: one(encoder, saved.get(path)) for path, encoder in ours.items()}
    else:
        found = one(ours, saved)
    return {} if found == ours else {key: found}
