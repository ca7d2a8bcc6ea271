"""One pretraining run, from its data to its file."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from trimtab.agent.checkpoint import header, must_fit
from trimtab.agent.pretrained import KIND, without_code
from trimtab.config.changes import changes_for
from trimtab.config.config import open_config
from trimtab.data.audit import audit
from trimtab.data.formats.options import LogOptions
from trimtab.data.loading import load
from trimtab.data.store import Store, ring_of
from trimtab.errors import ConfigError, DivergedError, warn
from trimtab.files.archive import ArchiveWriter, PathLike, open_archive
from trimtab.files.outputs import check_out
from trimtab.pretraining import monitor
from trimtab.pretraining.batches import Batches
from trimtab.pretraining.config import PretrainConfig
from trimtab.pretraining.trainer import Trainer
from trimtab.settings import Deliberate
from trimtab.spaces.description import describe_space

Report = dict[str, float]

# Each use of randomness has a stream of its own, and each update too: so none need be saved.
_DATA, _WEIGHTS, _EVALUATION, _UPDATE = range(4)


def check_files(out: Path, data: Path | None, *, resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise ConfigError("resume and overwrite contradict each other. Choose one.")
    cure = "Resume it, overwrite it, or name another file."
    check_out(out, "encoder.tt", data, "data", overwrite=resume or overwrite, cure=cure)


def _saved_settings(path: PathLike) -> dict[str, Any]:
    with open_archive(path, KIND) as archive:
        return dict(archive.manifest["config"])


class Run:
    """With `resume`, it carries on from `out` if that exists."""

    def __init__(self, store: Store, out: Path, config: PretrainConfig, *, resume: bool) -> None:
        saved = _saved_settings(out) if resume and out.exists() else None
        seed = config.seed
        if seed is None:
            seed = secrets.randbits(32) if saved is None else saved["seed"]
        if saved and config.normalize_observations == "auto":
            config = config.replace(normalize_observations=saved["normalize_observations"])
        self.config = config = config.replace(seed=seed, encoder=config.layers)
        self._seed, self._out = seed, out
        self._header = header(config.to_data(), None)
        for change in changes_for(saved, config) if saved else ():
            if change.mark > Deliberate:
                reason = f"{out} was begun with {change.before}, and cannot resume with another."
                raise ConfigError(reason, change.keys)
        self.batches = Batches(ring_of(store), config, self._rng(_DATA))
        self.trainer = Trainer(config, self.batches.problem, self._rng(_WEIGHTS))
        self.history: list[Report] = []
        self._projected: dict[str, Any] | None = None
        if saved is not None:
            self._restore()
        elif (found := audit(store)).action_shift:
            warn(f"the data's actions look {found} Pretraining learns little from wrong pairs.")

    def _rng(self, *use: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *use])

    def reports(self, stop: Callable[[], bool] = lambda: False) -> Iterator[Report]:
        """Train. Each report but the one before the first update is saved before it is given."""
        config, trainer = self.config, self.trainer
        if not self.history:
            yield self._report()
        while trainer.updates < config.updates:
            rng = self._rng(_UPDATE, trainer.updates)
            trainer.step(self.batches.draw(rng), rng)
            last = stop() or trainer.updates == config.updates
            if last or trainer.updates % config.every == 0:
                report = self._report()
                if message := monitor.collapse(self.history[0], report):
                    raise DivergedError(message)  # The last checkpoint stands.
                self.save()
                yield report
            if last:
                return

    def _report(self) -> Report:
        size, rng = self.config.sgi.batch_size, self._rng(_EVALUATION)
        held_out, self._projected = monitor.evaluate(self.batches, self.trainer.measure, size, rng)
        self.history.append(self.trainer.take_metrics() | held_out)
        return dict(self.history[-1])

    def save(self) -> None:
        problem, running = self.batches.problem, self.batches.normalizers.leaves
        inputs = {
            "observation": describe_space(problem.observation.space),
            "positions": problem.actor_inputs,
            "projected": self._projected,
            "moments": [
                running[i].settled._asdict() if i in running else None for i in problem.actor_inputs
            ],
        }
        with closing(ArchiveWriter(self._out)) as writer:
            parts = {
                "inputs": writer.put("inputs", inputs),
                "state": writer.put("state", self.trainer.state()),
            }
            facts = {"data": self.batches.digest, "history": self.history}
            writer.finish(KIND, self._header | parts | facts)

    def _restore(self) -> None:
        with open_archive(self._out, KIND) as archive, must_fit(self._out):
            manifest = archive.manifest
            if manifest["data"] != self.batches.digest:
                raise ConfigError(f"{self._out} was pretrained on other data, so it cannot resume.")
            state = archive.get(manifest["state"])
            is_first_release = "projected" not in (inputs := archive.get(manifest["inputs"]))
            self._projected = inputs.get("projected")
            self.trainer.restore(self.trainer.upgraded(state) if is_first_release else state)
            self.history = manifest["history"]


class _File(PretrainConfig, LogOptions):
    """With the keys of a log, so that the file which `trimtab check` took can grow into this."""


def open_run(
    data: Path,
    out: Path,
    file: Path | None,
    overrides: Mapping[str, Any],
    *,
    resume: bool,
    overwrite: bool,
) -> Run:
    """A run as the command describes it. Without a config `file`, it resumes as it was saved."""
    data, out = data.expanduser(), out.expanduser()
    check_files(out, data, resume=resume, overwrite=overwrite)
    resumed = resume and out.exists()
    saved = without_code(_saved_settings(out)) | {"device": None} if resumed and not file else {}
    with open_config(file or saved, overrides, _File) as found:
        given = dict(found)
        config = PretrainConfig.parse({key: given[key] for key in PretrainConfig.model_fields})
        options = LogOptions.parse({key: given[key] for key in LogOptions.model_fields})
        if config.seed is None and not resumed:
            config = config.replace(seed=0)
        return Run(Store(*load(data, options)), out, config, resume=resume)
