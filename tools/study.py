"""Rebuild a table of results/ on VOC07. An interrupted study resumes."""

import copy
import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
import typer
from subsets import (
    DatasetTransform,
    corrupt_tags,
    restrict_classes,
    select_all,
    select_cooccurring,
    select_every_nth,
    select_per_class,
    select_single_class,
)

import huwsod
from huwsod.core.boxes import Array, Detections
from huwsod.core.errors import make_unknown_choice_error
from huwsod.core.hardware import CPU, has_bfloat16
from huwsod.core.images import get_image_size
from huwsod.core.metrics import Scores, compute_proposal_recall, score_detections
from huwsod.data.datasets import Dataset
from huwsod.data.reading import open_dataset
from huwsod.features.cache import get_patch_tokens
from huwsod.regions.network import RegionNetwork
from huwsod.regions.token_teacher import convert_to_view
from huwsod.training.catalogue import get_recipe
from huwsod.training.loading import StoredDetector
from huwsod.training.recorder import read_summary
from results import store_row


@dataclass(frozen=True)
class Run:
    """The configuration of one row of a table."""

    recipe: str
    overrides: Mapping[str, Any] = field(default_factory=dict)
    published_map: float | str = ""  # on test
    train_subset: DatasetTransform = select_all
    val_subset: DatasetTransform = select_all
    first_phase: Run | None = None
    seed: int = 0
    splits: tuple[str, str] = "train", "val"
    inference_overrides: Mapping[str, Any] = field(default_factory=dict)  # of the backbone, applied after training


type Study = dict[str, Run]  # by row name

# Without Muon, mask refinement, crop-based refinement and prototype rescoring.
PLAIN_FAST_OVERRIDES = {
    "zoom.rounds": 0,
    "views.snap": False,
    "head.epochs": 4,
    "head.optimizer": "adamw",
    "head.likeness": False,
}
EVERY_SECOND = select_every_nth(2)
# One inference pass, and the paper's SSOPG, whose output layer the maps share.
PLAIN_HUWSOD_OVERRIDES = {"test_scales": 1, "network.ssopg.shared": True}
SEEDS = 0, 1, 2
ALL_NEGATIVES = 100  # negatives per positive: more than any class of VOC07 has
MIN_NEGATIVE_COUNT = 100  # a false-positive rate is reported above this count
MAX_LISTED_CLASSES = 5


def accumulate_ablation(disabling_overrides: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """For each row of a cumulative ablation, the overrides that disable the components of all later rows."""
    overrides = list(disabling_overrides.values())
    return {
        name: {key: value for later in overrides[index + 1 :] for key, value in later.items()}
        for index, name in enumerate(disabling_overrides)
    }


def repeat_over_seeds(runs: Study) -> Study:
    """Every run with the first seed, then every run with the next."""
    return {
        f"{name}, seed {seed}" if seed else name: copy.replace(run, seed=seed)
        for seed in SEEDS
        for name, run in runs.items()
    }


def build_recipe_comparison(**options: Any) -> Study:
    """Every two-core recipe that follows a paper, with its defaults, and both students on ground truth."""
    published_maps = {"wsddn": 34.8, "contextlocnet": 36.3, "oicr": 41.2, "pcl": 43.5, "mist": 54.9, "uwsod": 44.0}
    published_maps |= {"huwsod": 54.6, "pgtrnet": 55.3, "huwsod-star": 59.5, "huwsod-sos": 64.5, "huwsod-bib": 65.7}
    published_maps["upper-bound"] = 69.7
    runs = {name: Run(name, {}, published_map, **options) for name, published_map in published_maps.items()}
    first_phases = {"pgtrnet": runs["pcl"], "huwsod-sos": runs["huwsod"]}
    first_phases["huwsod-bib"] = copy.replace(runs["huwsod"], overrides=PLAIN_HUWSOD_OVERRIDES)
    runs |= {name: copy.replace(runs[name], first_phase=first_phase) for name, first_phase in first_phases.items()}
    student_overrides = {"head.optimizer": "muon", "head.epochs": 3}  # as in pgtrnet
    return runs | {
        f"supervised, {student}": Run("supervised", student_overrides | {"student": student}, **options)
        for student in ("dense", "rcnn")
    }


def make_ablation_run(overrides: Mapping[str, Any], published_map: float | str = "") -> Run:
    return Run(
        "huwsod", {"train.epochs": 4, **PLAIN_HUWSOD_OVERRIDES, **overrides}, published_map, val_subset=EVERY_SECOND
    )


def build_huwsod_ablation() -> Study:
    ablation = accumulate_ablation(
        {
            "SSOPG": {},
            "+ SEM": {"network.branches": 0},
            "+ MRRP": {"network.rates": 2},
            "+ AEOPG": {"network.aeopg.use": False},
            "+ strong view": {"network.ccr.strong": 0},
            "+ EMA": {"network.ccr.ema": 1},
        }
    )
    published_maps = 32.3, 42.1, 44.0, 50.2, 52.9, 53.4  # with WS-ResNet18
    rungs = zip(ablation.items(), published_maps, strict=True)
    return repeat_over_seeds({name: make_ablation_run(overrides, published) for (name, overrides), published in rungs})


def build_departure_study() -> Study:
    """Each row undoes one of the departures that tokens need."""
    variants: dict[str, dict[str, Any]] = {
        "huwsod": {},
        "a MIL head on fc7": {"network.mil": "context"},
        "no foreground loss": {"network.class_map.area": 0, "network.class_map.border": 0},
        "no centering": {"network.class_map.centering": 0},
        "no recursive SVD": {"svd_proposals": False},
        "the paper's SVD target": {"network.aeopg.target": "sign", "network.aeopg.rank": 1, "network.aeopg.levels": 0},
        "no penalty on SSOPG's boxes": {"network.class_map.ssopg_penalty": 0},
    }
    variants["a shared output layer in SSOPG"] = {"network.ssopg.shared": True}
    return {
        name: make_ablation_run({"network.ssopg.shared": False} | overrides) for name, overrides in variants.items()
    }


def build_pgt_strategy_study() -> Study:
    default_run = build_recipe_comparison(val_subset=EVERY_SECOND)["pgtrnet"]

    def make_run(k: int, schedule: int, rule: int, published_map: float) -> Run:
        overrides = {"pgt.k": k, "pgt.schedule": schedule, "pgt.rule": rule}
        return copy.replace(default_run, overrides=overrides, published_map=published_map)

    published_by_k = {1: 53.2, 2: 53.5, 3: 54.0, 5: 53.2}
    published_by_schedule_and_rule = [[27.9, 55.1, 54.4], [45.9, 54.3, 55.3], [45.3, 53.8, 54.6], [54.6, 54.0, 53.9]]
    runs = {f"k={k}": make_run(k, 0, 3, published_map) for k, published_map in published_by_k.items()}
    for schedule, published_by_rule in enumerate(published_by_schedule_and_rule, 1):
        for rule, published_map in enumerate(published_by_rule, 1):
            runs[f"{schedule}/{rule}"] = make_run(2, schedule, rule, published_map)
    return repeat_over_seeds(runs)


def build_small_set_study() -> Study:
    def make_run(train_subset: DatasetTransform = select_all, val_subset: DatasetTransform = select_all) -> Run:
        return Run("fast", train_subset=train_subset, val_subset=val_subset)

    runs = {"full set": make_run()} | {f"{count} a class": make_run(select_per_class(count)) for count in (50, 25, 10)}
    runs["full set, 10% of tags corrupted"] = make_run(lambda dataset: corrupt_tags(dataset, 0.1))
    runs["25 a class, 10% of tags corrupted"] = make_run(
        lambda dataset: corrupt_tags(select_per_class(25)(dataset), 0.1)
    )
    for name in "cat", "bus", "bird":
        positives, balanced, all_images = (select_single_class(name, ratio) for ratio in (0, 1, ALL_NEGATIVES))
        runs[f"full set, on {name} photos"] = make_run(val_subset=positives)
        runs[f"{name} alone, on {name} photos"] = make_run(positives, positives)
        runs[f"full set, on {name} photos and others"] = make_run(val_subset=all_images)
        runs[f"{name} alone, on the same"] = make_run(positives, all_images)
        runs[f"{name} and as many negatives, on the same"] = make_run(balanced, all_images)
    all_images = select_single_class("bus", ALL_NEGATIVES)
    runs["bus and all the negatives, on the same"] = make_run(all_images, all_images)
    runs["bus alone, on the same, without prototype rescoring"] = copy.replace(
        runs["bus alone, on the same"], overrides={"head.likeness": False}
    )
    other_names = "bicycle", "dog", "horse", "motorbike"
    for description, kept_names in ("tagged", ("person", *other_names)), ("not tagged", other_names):
        subset = select_cooccurring("person", other_names, kept_names)
        runs[f"person in every image, {description}"] = make_run(subset, subset)
    return runs


def build_fast_ablation() -> Study:
    ablation = accumulate_ablation(
        {
            "patch MIL, cuts and a head": {},
            "+ Muon": {"head.optimizer": "adamw"},
            "+ mask refinement by color": {"views.snap": False},
            "+ crop-based refinement": {"zoom.rounds": 0},
            "+ mosaic and copy-paste": {"views.share": 0},
            "+ prototype rescoring: fast": {"head.likeness": False},
        }
    )
    return {name: Run("fast", overrides) for name, overrides in ablation.items()} | {
        "+ a head of width 128": Run("fast", {"head.width": 128}),
        "+ ViT-B and flip TTA": Run("accurate", {"heads": 1}),
        "+ three heads: accurate": Run("accurate"),
    }


def build_precision_study() -> Study:
    return {
        precision: Run("fast", val_subset=EVERY_SECOND, inference_overrides={"backbone.precision": precision})
        for precision in ("int8", "float32")
    }


def build_few_class_study() -> Study:
    def select_five_classes(dataset: Dataset) -> Dataset:
        return restrict_classes(dataset, dataset.images.classes[::4])

    def select_train_images(dataset: Dataset) -> Dataset:
        return select_per_class(50)(select_five_classes(dataset))

    run = Run("fast", train_subset=select_train_images, val_subset=select_five_classes)
    return {"plain fast": copy.replace(run, overrides=PLAIN_FAST_OVERRIDES), "fast": run}


def build_test_study() -> Study:
    """Our own recipes on the test split, which only reports finished recipes. No setting is tuned on it."""

    def make_run(recipe: str, overrides: Mapping[str, Any] | None = None, **options: Any) -> Run:
        return Run(recipe, overrides or {}, splits=("trainval", "test"), **options)

    runs = {"fast": make_run("fast")}
    runs |= {f"fast, head seed {seed}": make_run("fast", {"teacher_seed": 0}, seed=seed) for seed in (1, 2)}
    runs["accurate"] = make_run("accurate")
    for seed in range(3):
        runs[f"its head of seed {seed}, alone"] = make_run("accurate", {"teacher_seed": 0, "heads": 1}, seed=seed)
    return runs | {"huwsod-patches": make_run("huwsod-patches")}


# By the name of their table.
STUDY_BUILDERS: dict[str, Callable[[], Study]] = {
    "test": build_test_study,
    "ideas": build_fast_ablation,
    "precision": build_precision_study,
    "few-classes": build_few_class_study,
    "papers": partial(build_recipe_comparison, splits=("trainval", "test")),
    "comparison": partial(build_recipe_comparison, val_subset=EVERY_SECOND),
    "ladder": build_huwsod_ablation,
    "departures": build_departure_study,
    "strategies": build_pgt_strategy_study,
    "small-sets": build_small_set_study,
}
open_split = cache(open_dataset)


def train_detector(run: Run, data: str, output_directory: Path) -> StoredDetector:
    """Train, resume or load the model of `run`. Studies that contain the same run share its directory."""
    overrides = dict(run.overrides)
    if run.first_phase:
        overrides["source"] = str(train_detector(run.first_phase, data, output_directory).run_directory)
    recipe, train_set = get_recipe(run.recipe, overrides), run.train_subset(open_split(data, run.splits[0]))
    if not recipe.teacher.uses_annotations:  # so that the report does not score the training images
        train_set = copy.replace(train_set, ground_truths=None)
    run_key = repr([recipe.to_dict(), run.seed, train_set.ids, train_set.images.tags.tolist()])
    run_directory = output_directory / f"{run.recipe}-{hashlib.sha256(run_key.encode()).hexdigest()[:8]}"
    detector = huwsod.train(train_set, recipe=recipe, out=run_directory, seed=run.seed)
    if run.inference_overrides:
        detector.backbone = recipe.apply_overrides(run.inference_overrides).backbone.load(detector.backbone.device)
    return detector


def store_proposal_recall(detector: huwsod.Detector, val_set: Dataset) -> None:
    proposals_by_source: dict[str, list[Array]] = {"SSOPG": [], "AEOPG": [], "Both": []}
    for path in val_set.images.paths:
        view, size = convert_to_view(get_patch_tokens(detector.backbone, path, cached=True), detector.backbone.stride)
        scale = np.tile(np.divide(get_image_size(path), size), 2)
        groups = cast(RegionNetwork, detector.model).generate_proposals(view, size)
        ssopg_boxes, aeopg_boxes = (boxes.cpu().numpy() * scale for boxes in groups)
        proposals_by_source["SSOPG"].append(ssopg_boxes)
        proposals_by_source["AEOPG"].append(aeopg_boxes)
        proposals_by_source["Both"].append(np.vstack([aeopg_boxes, ssopg_boxes]))
    for source, proposals in proposals_by_source.items():
        for count in 4, 16, None:
            row = {"Proposals": float(np.mean([len(boxes[:count]) for boxes in proposals]))}
            for threshold in 0.5, 0.7, 0.9:
                recall = compute_proposal_recall(
                    proposals, val_set.ground_truths or (), max_proposals=count, iou_threshold=threshold
                )
                row[f"IoU {threshold}"] = 100 * recall
            store_row("recall", f"{source}, {count or 'all'}", row)


def score_cached(detector: huwsod.Detector, dataset: Dataset) -> tuple[list[Detections], Scores]:
    """Detect from the cached features, which the rows of a table share."""
    images = dataset.images
    pairs = zip(detector.detect_tagged(images), images.paths)
    detections = [image_detections.to_pixels(get_image_size(path)) for image_detections, path in pairs]
    return detections, score_detections(detections, dataset.ground_truths or (), images.classes)


def score_row(
    study_name: str, run: Run, detector: StoredDetector, train_set: Dataset, val_set: Dataset
) -> dict[str, object]:
    images, (detections, scores) = val_set.images, score_cached(detector, val_set)
    if study_name in ("small-sets", "few-classes"):
        class_aps = [f"{name} {ap:.0f}" for name, ap in scores.ap.items()]
        negative_indices = np.flatnonzero(~images.tags.any(1))
        has_detection = [(detections[index].scores >= detector.threshold).any() for index in negative_indices]
        return {
            "Images": len(train_set.images),
            "Val mAP": scores.mAP,
            "AP by class": " ".join(class_aps) if 1 < len(class_aps) <= MAX_LISTED_CLASSES else "",
            "Negatives with a box, %": 100 * np.mean(has_detection) if len(has_detection) > MIN_NEGATIVE_COUNT else "",
        }
    row: dict[str, object] = {"Val mAP": scores.mAP, "Val CorLoc": scores.corloc}
    if study_name in ("ideas", "precision"):
        return row
    if study_name == "papers":
        row = {"Test mAP": scores.mAP, "Trainval CorLoc": score_cached(detector, train_set)[1].corloc}
    return row | {
        "Minutes": read_summary(detector.run_directory)["training_seconds"] / 60,
        "bfloat16": "yes" if has_bfloat16(CPU) else "no",
        "Published test mAP": run.published_map,
    }


def score_test_row(detector: huwsod.Detector, trainval_set: Dataset, test_set: Dataset) -> dict[str, object]:
    detections = detector.detect_all(test_set.images.paths)
    voc_scores, coco_scores = (detector.score_detections(detections, test_set, metric) for metric in ("voc07", "coco"))
    row: dict[str, object] = {"mAP": voc_scores.mAP, "COCO AP": coco_scores.mAP, "AP75": coco_scores["AP75"]}
    return row | {"Trainval CorLoc": detector.evaluate(trainval_set).corloc} | voc_scores.ap


def main(
    study: Annotated[str, typer.Argument(help=", ".join(STUDY_BUILDERS))],
    data: str,
    output_directory: Annotated[Path, typer.Option("--out")] = Path("runs/studies"),
    row_pattern: Annotated[str, typer.Option("--rows", help="Only the rows that match this regular expression.")] = "",
) -> None:
    if study not in STUDY_BUILDERS:
        raise typer.BadParameter(str(make_unknown_choice_error("study", study, STUDY_BUILDERS)))
    runs = STUDY_BUILDERS[study]()
    for name in filter(re.compile(row_pattern).search, runs):
        detector = train_detector(run := runs[name], data, output_directory)
        train_set = run.train_subset(open_split(data, run.splits[0]))
        evaluation_set = run.val_subset(open_split(data, run.splits[1]))
        if study == "test":
            row = score_test_row(detector, train_set, evaluation_set)
        else:
            row = score_row(study, run, detector, train_set, evaluation_set)
        store_row(study, name, row, list(runs))
        if (study, name) == ("ladder", "+ AEOPG"):
            store_proposal_recall(detector, evaluation_set)


if __name__ == "__main__":
    typer.run(main)
