"""A pretraining run as the command line describes it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trimtab.agent.pretrained import without_code
from trimtab.config.config import open_config
from trimtab.data.formats.options import LogOptions
from trimtab.data.loading import load
from trimtab.data.store import Store
from trimtab.pretraining.config import PretrainConfig
from trimtab.pretraining.run import Run, check_out, saved_settings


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
    """Without a config file, a resumed run has the settings that it was saved with."""
    data, out = data.expanduser(), out.expanduser()
    check_out(out, data, resume=resume, overwrite=overwrite)
    resumed = resume and out.exists()
    saved = without_code(saved_settings(out)) | {"device": None} if resumed and not file else {}
    with open_config(file or saved, overrides, _File) as found:
        given = dict(found)
        config = PretrainConfig.parse({key: given[key] for key in PretrainConfig.model_fields})
        options = LogOptions.parse({key: given[key] for key in LogOptions.model_fields})
        if config.seed is None and not resumed:
            config = config.replace(seed=0)
        return Run(Store(*load(data, options)), out, config, resume=resume)
