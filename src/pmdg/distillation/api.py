"""`pmdg.distil`: the stages of an ordinary run, with a teacher's labels."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pmdg.config import Config
from pmdg.data import IN_MEMORY, Data
from pmdg.data.columns import ColumnNames
from pmdg.data.listing import Listing
from pmdg.data.sources import open_listing
from pmdg.distillation.comparison import compare, what_was_seen
from pmdg.distillation.lessons import Lessons
from pmdg.distillation.request import student_request
from pmdg.distillation.teacher import Teacher
from pmdg.distillation.trainer import StudentTrainer
from pmdg.errors import PmdgError
from pmdg.files import write_text
from pmdg.progress import say
from pmdg.runs import Run
from pmdg.training.api import planned_work
from pmdg.training.inputs import check_finished_run
from pmdg.training.plan import resolve
from pmdg.training.stages import stages_of
from pmdg.training.stages.finishing import result_of, write_run
from pmdg.training.stages.reviewing import review
from pmdg.training.stages.stepping import train_by_steps
from pmdg.training.work import Callback, Work


def distil(
    run: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    unlabelled: Any = None,
    data: Data | None = None,
    teacher_backbone: str | None = None,
    callback: Callback | None = None,
    **options: Any,
) -> Run:
    """Teaches a small network what a finished run knows, and returns the student's run.

    Calling it again resumes a broken run, and returns a finished one untouched.

    Parameters
    ----------
    run
        The teacher: any finished run.
    out
        The student's folder.
    unlabelled
        More images to learn from, above all from the new site: files, folders, Pillow images or arrays.
    data
        The teacher's data, if it has moved or was given in memory.
    teacher_backbone
        The `module:factory` that the teacher was trained with, if any.
    callback
        Receives an `Event` after each step and each evaluation.
    options
        Those of `pmdg distil`, with underscores, such as `backbone`, `image_size` and `effort`.

    Examples
    --------
    >>> student = pmdg.distil("run", unlabelled="new-site", out="small")
    >>> student.result["distillation"]["student"]["megabytes"]
    13.71
    """
    student = Run(Path(out))
    student.check_usable()
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise PmdgError("A student is trained in one process. Run this command without torchrun.")
    teacher = Teacher.open(run, options.get("device") or "auto", teacher_backbone)
    if student.folder.resolve() == teacher.run.folder.resolve():
        raise PmdgError(f"{student.folder} is the teacher. Choose another --out for the student.")
    if data is None and teacher.config.data == IN_MEMORY:
        raise PmdgError("The teacher's data was in memory. Give it again, as in pmdg.distil(run, data=...).")
    data = list(data) if isinstance(data, Iterator) else data  # It is read once for each network.
    request = student_request(teacher, options, unlabelled is not None)
    if request.config().precision == "auto" and student.config_path.exists():
        request = request.with_options(precision=student.config.precision)  # Also on other hardware.

    with planned_work(request, data) as work:
        config = work.plan.config
        lessons = Lessons.read(teacher, config, work.splits, _in_memory(data, config), unlabelled)
        # The length of training follows the largest set of images, which may be the unlabelled one.
        given = {str(place): each.student for place, each in enumerate(lessons.given)}
        work.plan = resolve(
            request.with_options(precision=config.precision, derived=lessons.origin),
            replace(work.splits, train=given),
        )
        work.callback = callback
        if not _is_finished(student, work):
            _teach(lessons, work, student)
    return student


@dataclass(frozen=True)
class _AmendedRun(Run):
    """Writes the whole result at once, as a run counts as finished when it has one."""

    additions: Mapping[str, Any]

    def write_result(self, result: Mapping[str, Any]) -> None:
        super().write_result({**result, **self.additions})


def _teach(lessons: Lessons, work: Work, run: Run) -> None:
    config, existed = work.plan.config, run.folder.exists()
    with run.locked(), run.leaving_no_trace_if_refused(existed):
        if _is_finished(run, work):  # Another process may have come first.
            return
        write_text(run.config_path, config.to_toml())
        images = " and ".join(f"{len(each.student):,} of {each.student.name}" for each in lessons.given)
        say(f"Student: {config.backbone} at {config.image_size} pixels. Images: {images}.")
        stages = stages_of(work.plan)
        teach = partial(train_by_steps, make_trainer=partial(StudentTrainer, lessons=lessons))
        for stage in stages[: stages.index(review)]:
            (teach if stage is train_by_steps else stage)(work, run)
        additions = _additions_to_result(lessons, work)
        assert work.trained
        work.trained.model.saw_target = additions.get("saw_target")  # For `eval` and exported files.
        review(work, run, {**result_of(work), **additions})
        write_run(work, _AmendedRun(run.folder, additions))


def _additions_to_result(lessons: Lessons, work: Work) -> dict[str, Any]:
    teacher = lessons.teacher
    seen = what_was_seen(lessons, list(work.test))
    # The same for every source and seed, so that reports can group the students of one method.
    method = f"from {teacher.config.backbone}" + ", adapted" * ("saw_target" in teacher.result)
    method += ", with unlabelled images" * bool(lessons.unlabelled)
    return {
        "config": work.plan.config.identity() | {"distilled": method},
        "distillation": compare(lessons, work),
        **({"saw_target": seen} if seen else {}),
    }


def _is_finished(run: Run, work: Work) -> bool:
    stored, wanted = run.config.derived if run.config_path.exists() else None, work.plan.config.derived
    if stored and stored != wanted:
        raise PmdgError(
            f"The run in {run.folder} had another teacher or other unlabelled images: it was {stored}, "
            f"and this one would be {wanted}. {run.advice_to_start_over()}"
        )
    run.check_settings(work.plan.config)
    if run.finished:
        check_finished_run(run, work.fingerprints)
        say(f"The run in {run.folder} is already finished.")
    return run.finished


def _in_memory(data: Data | None, config: Config) -> Listing | None:
    if data is None or config.data != IN_MEMORY:
        return None
    columns = ColumnNames(config.domain_column, config.image_column, config.label_column, config.group_column)
    return open_listing(data, columns)
