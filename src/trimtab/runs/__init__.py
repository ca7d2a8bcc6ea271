"""Training and evaluation on environments that Trimtab steps itself."""

from trimtab.runs.evaluation import Evaluation, evaluate
from trimtab.runs.progress import Report
from trimtab.runs.training import run, train

__all__ = ["Evaluation", "Report", "evaluate", "run", "train"]
