"""Rebuild the course's models, snapshots and recordings in data/course from VOC07."""

import copy
import json
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, cast

import numpy as np
import torch
import typer
from study import PLAIN_HUWSOD_OVERRIDES, STUDY_BUILDERS, make_ablation_run, open_split, score_row, train_detector
from subsets import select_every_nth
from torch import nn

import huwsod
from huwsod.core.boxes import Detections
from huwsod.core.errors import make_unknown_choice_error
from huwsod.core.files import write_file
from huwsod.core.hardware import CPU, seeded
from huwsod.core.images import get_image_size
from huwsod.core.metrics import TRUE_POSITIVE, match_detections
from huwsod.data.datasets import TaggedImages
from huwsod.features.backbones import Backbone
from huwsod.features.cache import FeatureCache
from huwsod.patches.mil import MilSettings
from huwsod.patches.teacher import train_patch_classifier
from huwsod.pgt.refinement import PseudoGroundTruthStore
from huwsod.pipeline.stages import TeacherInputs, TrainingContext, TrainingLoop
from huwsod.pipeline.tasks import History, Schedule, Task
from huwsod.training.catalogue import get_recipe
from huwsod.training.loop import fit
from huwsod.training.recipes import Recipe
from huwsod.training.runs import MANIFEST, WEIGHTS
from huwsod.training.storage import serialize_weights
from results import store_row

COURSE_DIRECTORY = Path(__file__).resolve().parents[1] / "data" / "course"
LADDER, PAPERS = STUDY_BUILDERS["ladder"](), STUDY_BUILDERS["papers"]()
STUDY_RUNS = {name: PAPERS[name] for name in ("contextlocnet", "pcl")}
# The chapters discuss these two models' boxes on particular photos.
STUDY_RUNS["wsddn"] = copy.replace(PAPERS["wsddn"], overrides={"network.class_map.size": 0.65})
STUDY_RUNS["huwsod"] = copy.replace(PAPERS["huwsod"], overrides=PLAIN_HUWSOD_OVERRIDES)
STUDY_RUNS |= {"ssopg": LADDER["SSOPG"], "sem": LADDER["+ SEM"], "mrrp": LADDER["+ MRRP"]}
STUDY_RUNS |= {"aeopg": LADDER["+ AEOPG"], "ccr": LADDER["+ EMA"]}
# No study has these runs, so they are scored here, into results/course.csv.
SCORED_RUNS = {
    "anchors": make_ablation_run({**LADDER["+ SEM"].overrides, "network.ssopg.learn": False}),
    # At this temperature the detection stream weights all proposals equally.
    "one-stream": copy.replace(make_ablation_run({"network.class_map.temperature": 1000}), recipe="contextlocnet"),
    "two-streams": copy.replace(make_ablation_run({}), recipe="contextlocnet"),
}
SNAPSHOT_STEPS = 120, 150, 200, 300, 500, 800
PGT_STRATEGIES = {"pgt-1-1": (1, 1), "pgt-2-3": (2, 3)}  # schedule and rule
PGT_IMAGE_STRIDE, PGT_ROUNDS = 4, 10

type StepCallback = Callable[[nn.Module, int, int], None]  # model, completed steps, total steps


def build_observed_loop(callback: StepCallback) -> TrainingLoop:
    """The training loop, with `callback` before the first step and after every step."""

    def fit_observed(model: nn.Module, task: Task, schedule: Schedule, *, seed: int, device: torch.device) -> History:
        def finish_step(step: int) -> None:
            task.after_step(step)
            callback(model, step + 1, schedule.steps)

        callback(model, 0, schedule.steps)
        return fit(model, copy.replace(task, after_step=finish_step), schedule, seed=seed, device=device)

    return fit_observed


def write_half_weights(path: Path, model: nn.Module) -> None:
    """Store `model` in float16, which halves the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, serialize_weights(copy.deepcopy(model).half()))


def build_model(name: str, data: str, output_directory: Path) -> None:
    run = (STUDY_RUNS | SCORED_RUNS)[name]
    detector, directory = train_detector(run, data, output_directory), COURSE_DIRECTORY / "models" / name
    write_half_weights(directory / WEIGHTS, detector.model)
    shutil.copy(detector.run_directory / MANIFEST, directory)
    if name in SCORED_RUNS:
        train_set, val_set = open_split(data, run.splits[0]), run.val_subset(open_split(data, run.splits[1]))
        row = score_row("course", run, detector, train_set, val_set)
        store_row("course", name, {column: row[column] for column in ("Val mAP", "Val CorLoc")}, list(SCORED_RUNS))


def train_without_storing(recipe: Recipe, context: TrainingContext) -> None:
    with seeded(context.seed):
        model = recipe.detector_stage.build_model(context.backbone, len(context.images.classes))
    recipe.learn(model, context)


def build_snapshots(data: str, output_directory: Path) -> None:
    """Repeat the run of the model `sem`, and store its weights at `SNAPSHOT_STEPS`."""

    def save_snapshot(model: nn.Module, step: int, step_count: int) -> None:
        if step in SNAPSHOT_STEPS:
            write_half_weights(COURSE_DIRECTORY / "snapshots" / f"{step:04}.safetensors", model)

    run = STUDY_RUNS["sem"]
    recipe, images = get_recipe(run.recipe, run.overrides), open_split(data, run.splits[0]).images
    train_without_storing(recipe, TrainingContext(images, Backbone(), build_observed_loop(save_snapshot)))


def build_patch_classifier(data: str, output_directory: Path) -> None:
    context = TrainingContext(images := open_split(data, "train").images, Backbone(), fit)
    entries = FeatureCache(context.backbone).encode_missing(images.paths)
    classifier = train_patch_classifier(context, entries, torch.from_numpy(images.tags), MilSettings())
    write_half_weights(COURSE_DIRECTORY / "patch-classifier.safetensors", classifier)


def append_course_photos(images: TaggedImages) -> TaggedImages:
    photos = open_split(COURSE_DIRECTORY / "photos").images
    tags = np.zeros((len(photos), len(images.classes)), bool)
    tags[:, [*map(images.classes.index, photos.classes)]] = photos.tags
    return TaggedImages(images.classes, images.paths + photos.paths, np.vstack([images.tags, tags]))


def to_rows(detections: Detections) -> list[list[float]]:
    """The box and the score of each detection."""
    return [[*map(round, box), round(float(score), 2)] for box, score in zip(detections.boxes, detections.scores)]


def build_pgt_recording(name: str, data: str, output_directory: Path) -> None:
    """Train PGTRNet's second phase on a subset and the course's photos, and record its slots after each round."""
    source = train_detector(STUDY_RUNS["pcl"], data, output_directory).run_directory
    overrides: dict[str, object] = dict(zip(("pgt.schedule", "pgt.rule"), PGT_STRATEGIES[name])) | {
        "source": str(source)
    }
    overrides |= {"pgt.views": 0, "head.width": 64, "head.dropout": 0.15}  # the student that chapter 10 discusses
    recipe, dataset = get_recipe("pgtrnet", overrides), select_every_nth(PGT_IMAGE_STRIDE)(open_split(data, "train"))
    recipe = copy.replace(recipe, teacher=recipe.teacher.prepare(TeacherInputs(dataset, huwsod.load, huwsod.train)))
    images, ground_truths = append_course_photos(dataset.images), dataset.ground_truths or ()
    backbone, sizes, rounds = recipe.backbone.load(CPU), [*map(get_image_size, images.paths)], list[object]()

    def record_round(state: nn.Module, step: int, step_count: int) -> None:
        if step * PGT_ROUNDS // step_count < len(rounds):
            return
        model, store = cast(tuple[nn.Module, PseudoGroundTruthStore], state)
        slots = [store[index].to_pixels(size) for index, size in enumerate(sizes)]
        outcomes = np.concatenate([match_detections(*pair) for pair in zip(slots, ground_truths)])
        photos = {}
        for index in range(len(ground_truths), len(images)):
            detections = recipe.detector_stage.detect(model.eval(), backbone, images.paths[index], cached=True)
            top_boxes = store.top_k.select_boxes(detections, images.tags[index]).to_pixels(sizes[index])
            photos[images.paths[index].stem] = {"slots": to_rows(slots[index]), "student": to_rows(top_boxes)}
        model.train()
        counts = {"boxes": int((outcomes >= 0).sum()), "correct": int((outcomes == TRUE_POSITIVE).sum())}
        rounds.append(counts | {"photos": photos})

    with tempfile.TemporaryDirectory() as directory:
        context = TrainingContext(images, backbone, build_observed_loop(record_round), run_directory=Path(directory))
        train_without_storing(recipe, context)
    object_count = sum(int((~ground_truth.ignored).sum()) for ground_truth in ground_truths)
    recording = {"images": len(ground_truths), "objects": object_count, "rounds": rounds}
    write_file(COURSE_DIRECTORY / f"{name}.json", json.dumps(recording))


BUILDERS: dict[str, Callable[[str, Path], None]] = {
    **{name: partial(build_model, name) for name in STUDY_RUNS | SCORED_RUNS},
    "snapshots": build_snapshots,
    "patch-classifier": build_patch_classifier,
    **{name: partial(build_pgt_recording, name) for name in PGT_STRATEGIES},
}


def main(
    data: str,
    names: Annotated[list[str] | None, typer.Argument(help=f"By default all of {', '.join(BUILDERS)}.")] = None,
    output_directory: Annotated[Path, typer.Option("--out", help="As for study.py.")] = Path("runs/studies"),
) -> None:
    if unknown_names := [name for name in names or () if name not in BUILDERS]:
        raise typer.BadParameter(str(make_unknown_choice_error("name", unknown_names[0], BUILDERS)))
    for name in names or BUILDERS:
        BUILDERS[name](data, output_directory)


if __name__ == "__main__":
    typer.run(main)
