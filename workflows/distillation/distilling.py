"""The steps of a distillation: the student's features, the teacher's captions, and training."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...core.console import notice
from ...core.device import choose_device
from ...core.errors import require, shell_command
from ...core.ranks import Ranks, join
from ...core.store import FeatureStore
from ...core.store.index import UNLABELLED
from ...evaluate.runs import EvalSettings
from ...evaluate.split import select_split
from ...extract import extract
from ...extract.settings import PRESETS
from ...infer.journal import Journal, journal_of, journal_path
from ...models.registry import DecoderName, find_decoder, name_of
from ...train import train
from ...train.plan import Teaching
from ...train.request import TrainRequest
from ...trained.context import require_columns
from ...trained.files import is_run
from ...trained.held_out import training_images
from ...trained.run import Run
from ...trained.teacher_captions import TeacherCaptions, image_key, teachable_rows
from ...trained.writer import RunWriter
from ...vision.backbones.vlm.checkpoint import PREFIX
from .teacher import Teacher
from .trial import StudentAlone, Trial, needs_trial

# The network is most of a student's time. docs/results.md gives the reason for this size.
STUDENT_FEATURES: dict[str, Any] = PRESETS["best"] | {"image_size": 192, "detector_size": None}


@dataclass(frozen=True, kw_only=True)
class DistillSettings:
    student: DecoderName = "han"
    features: Path | None = None  # by default, the first teacher's store
    recipe: str | None = None
    training: Mapping[str, Any] = field(default_factory=dict)  # the flags of `cap train`, for the student
    teacher: Mapping[str, Any] = field(default_factory=dict)  # those of `cap eval`, for the teacher
    resume: bool = False
    overwrite: bool = False


def distill(teachers: Sequence[Run], out: Path, settings: DistillSettings) -> tuple[Run, Trial | None]:
    """Returns the student, and the trial if this call had one. After a kill, the same call goes on where it stopped."""
    # Every mistake is reported before the slow part.
    request = _student_request(teachers, settings)
    require(join(choose_device(request.device)).count == 1, "cap distill runs in one process. Leave out torchrun.")
    store = teachers[0].open_store(settings.features)
    _require_unlabelled(store)
    _check_store(teachers, store)
    teacher = Teacher(teachers, EvalSettings.for_run(teachers[0].config.training, settings.teacher))
    resume = _check_out(out, teacher, settings)
    alone = StudentAlone(out, request, settings.recipe)

    store = _with_student_features(store, request)
    _check_student(request, store)
    with journal_of(out) as journal:
        teaching, trial = (None, None) if resume else _teach(teacher, alone, store, journal)
        options = {"recipe": settings.recipe, "resume": resume, "overwrite": settings.overwrite}
        train(request.decoder, store.path, out=out, teaching=teaching, **options, **request.asked)
        alone.remove()
    return Run(out), trial


def _teach(
    teacher: Teacher, alone: StudentAlone, store: FeatureStore, journal: Journal
) -> tuple[Teaching, Trial | None]:
    """The captions come from the student alone, if that is better than the teacher."""
    trial = alone.compare(teacher, store, journal) if needs_trial(teacher.runs, store) else None
    writer = teacher
    if trial and trial.alone > trial.teacher:
        notice(
            f"The student alone has a validation CIDEr of {100 * trial.alone:.1f}, and the teacher "
            f"{100 * trial.teacher:.1f}. So the student alone captions the unlabelled images."
        )
        writer = alone.as_teacher()
    captions = replace(writer.caption(store, journal), teacher=teacher.identity)
    images = functools.reduce(operator.or_, (training_images(run, store) for run in teacher.runs))
    return Teaching(captions, images), trial


def _student_request(teachers: Sequence[Run], settings: DistillSettings) -> TrainRequest:
    """The student reads the context that its teachers read, unless the flags say otherwise."""
    decoder = find_decoder(settings.student)
    require(
        not decoder.pretrained,
        f"--student {name_of(decoder)}: is as slow as a teacher. Choose a light decoder, such as han.",
    )
    request = TrainRequest.of(decoder, settings.recipe, settings.training)
    columns = list(dict.fromkeys(name for run in teachers for name in run.config.training.context))
    if not columns or "context" in request.asked:
        return request
    require(
        decoder.takes_context(decoder.Options()),
        f"--student {name_of(decoder)}: cannot read the context that the teacher reads, so it would learn to invent "
        "what that says. Choose han.",
    )
    return TrainRequest.of(decoder, settings.recipe, {**settings.training, "context": columns})


def _require_unlabelled(store: FeatureStore) -> None:
    rows = teachable_rows(store)
    unlabelled = len(store.rows(UNLABELLED))
    if left_out := unlabelled - len(rows):
        notice(f"Leaving out {left_out:,} unlabelled images, as copies of val or test images or in their groups.")
    require(
        len(rows),
        f"{store.path}: has no unlabelled images for the teacher to caption. Add a folder of them with "
        f"`{shell_command('cap', 'add', store.path, 'FOLDER')}`, or keep its own folder's images without captions "
        f"with `{store.extract_command(uncaptioned=True)}`.",
    )


def _check_store(teachers: Sequence[Run], store: FeatureStore) -> None:
    for run in teachers:
        for provenance in run.config.networks.values():
            store.set_with(provenance)
    if len(store.captioned_rows("val")):
        select_split(teachers, store, "val")  # refuses a split that they have trained on


def _check_out(out: Path, teacher: Teacher, settings: DistillSettings) -> bool:
    """Whether `out` holds this teacher's student, to go on with. A journal outlives only a command that was stopped."""
    require(
        all(run.folder.resolve() != out.resolve() for run in teacher.runs),
        f"--out {out}: is the teacher. Name another folder for the student.",
    )
    if is_run(out) and (settings.resume or (journal_path(out).exists() and not settings.overwrite)):
        captions = Run(out).teacher_captions
        if captions and captions.teacher == teacher.identity:
            return True
        require(settings.overwrite, f"{out}: is not a student of this teacher. Choose another --out, or --overwrite.")
    RunWriter(out, Ranks(), resume=False, overwrite=settings.overwrite)  # refuses a folder that is in use
    return False


def _check_student(request: TrainRequest, store: FeatureStore) -> None:
    """Resolves its settings as training will, with a word in the place of each of the teacher's captions."""
    stand_ins = {image_key(store, row): ["caption"] for row in teachable_rows(store)}
    taught = TeacherCaptions("", stand_ins).over(store)
    unused = request.unused_settings(taught)
    require(not unused, "\n".join(unused.values()))
    require_columns(store, request.for_new_run(taught).training.context)


def _with_student_features(store: FeatureStore, request: TrainRequest) -> FeatureStore:
    """Any features but a language model's own will do, as computing those is what makes the teacher slow."""
    wanted = request.asked.get("backbone")
    grids = store.sets_of("grid")
    if wanted:
        has_features = any(wanted in (grid.name, grid.provenance.model) for grid in grids)
    else:
        has_features = not grids or any(not grid.provenance.model.startswith(PREFIX) for grid in grids)
    if has_features:
        return store
    networks = STUDENT_FEATURES if wanted in (None, STUDENT_FEATURES["backbone"]) else {"backbone": wanted}
    notice(f"Adding the student's features, of {networks['backbone']}, to {store.path}.")
    extract(out=store.path, device=request.device, **networks)
    return FeatureStore(store.path)
