"""`cap distill`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import notice
from ..core.errors import shell_command
from ..evaluate.runs import EvalSettings
from ..evaluate.split import select_split
from ..models.registry import DECODERS
from ..text.tables import render
from ..train.stopping import Stopped
from ..trained.run import Run, open_runs
from ..workflows.distillation import DistillSettings, ModelSummary, Trial, distill, summarise
from .flags import Json, given, show, show_json
from .model_flags import model_flags
from .training import Recipe

_TEACHER = "The teacher"


@model_flags(DECODERS["han"])
def distill_command(
    teachers: Annotated[list[Path], typer.Argument(metavar="TEACHER...", help="A run, or several as an ensemble.")],
    out: Annotated[Path, typer.Option(help="The student's folder.")] = Path("runs/student"),
    features: Annotated[Path | None, typer.Option(help="The store. Default: the teacher's own.")] = None,
    student: Annotated[str, typer.Option(help="A light decoder, or FILE.py:CLASS.")] = "han",
    recipe: Recipe = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the student in --out.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run in --out.")] = False,
    json: Json = False,
    decoder: Annotated[
        list[str] | None, typer.Option(help="FILE.py:CLASS, if it is your own decoder.", rich_help_panel=_TEACHER)
    ] = None,
    weights: Annotated[Path | None, typer.Option(help="Its weights, if they moved.", rich_help_panel=_TEACHER)] = None,
    **options: Any,
) -> None:
    """The teacher captions the store's unlabelled images. A light decoder learns from those captions and the human
    ones, and is validated on human captions alone. If the command is stopped, run it again. The remaining flags are
    those of `cap train han`, for the student.

    \b
    Example:
      cap distill runs/vlm --out runs/small
    """
    runs = open_runs(teachers)
    training = given(options)
    device = {"device": training.get("device", "auto")}
    teacher_flags = {"decoder": decoder or (), "weights": weights, **device}
    settings = DistillSettings(
        student=student,
        features=features,
        recipe=recipe,
        training=training,
        teacher=teacher_flags,
        resume=resume,
        overwrite=overwrite,
    )
    try:
        learner, trial = distill(runs, out, settings)
    except Stopped as stopped:
        raise typer.Exit(128 + stopped.number) from None

    own_code = [student] if learner.config.own_code else []
    summaries = _summarise_all(runs, teacher_flags, learner, {"decoder": own_code, **device}, features, trial)
    if json:
        show_json({role: asdict(summary) for role, summary in summaries.items()})
    else:
        show(render(_cells(summaries)))
    words = ["--decoder", student] if own_code else []
    notice(f"Next: {shell_command('cap', 'serve', out, *words)}")


def _summarise_all(
    teachers: list[Run],
    teacher_flags: dict[str, Any],
    student: Run,
    flags: dict[str, Any],
    features: Path | None,
    trial: Trial | None,
) -> dict[str, ModelSummary]:
    store = student.open_store(features)
    val = select_split([*teachers, student], store, "val") if len(store.captioned_rows("val")) else None
    teacher_settings = EvalSettings.for_run(teachers[0].config.training, teacher_flags)
    summaries = {"teacher": summarise(teachers, teacher_settings, store, None if trial else val)}
    if trial:
        summaries["teacher"] = replace(summaries["teacher"], cider=trial.teacher)
        summaries["alone"] = ModelSummary("the student, on the human captions alone", trial.alone)
    summaries["student"] = summarise([student], EvalSettings.for_run(student.config.training, flags), store, val)
    return summaries


def _cells(summaries: dict[str, ModelSummary]) -> list[list[str]]:
    rows = [["", "run", "validation CIDEr", "parameters", "seconds an image"]]
    for role, summary in summaries.items():
        cider = "" if summary.cider is None else f"{100 * summary.cider:.1f}"
        parameters = "" if summary.parameters is None else f"{summary.parameters / 1e6:,.1f} M"
        seconds = "" if summary.seconds is None else f"{summary.seconds:.3f}"
        rows.append([role, summary.name, cider, parameters, seconds])
    return rows
