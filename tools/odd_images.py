"""Train and score the default recipe on generated images that differ from ordinary photos."""

import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from PIL import Image
from study import PLAIN_FAST_OVERRIDES

import huwsod
from huwsod.data.datasets import BoxAnnotation, Dataset, ImageRecord, ProblemLog, assemble_dataset
from huwsod.data.demo import make_scene, make_small_object_scene
from results import store_row

type Scene = tuple[Image.Image, list[BoxAnnotation]]

TRAIN_SEEDS, TEST_SEEDS = range(100), range(10_000, 10_040)


def make_upscaled_scene(seed: int, scale: int = 10) -> Scene:
    image, annotations = make_scene(seed)
    scaled_annotations = [BoxAnnotation(name, [scale * value for value in box]) for name, box, *_ in annotations]
    return image.resize((scale * image.width, scale * image.height)), scaled_annotations


# By row name, the scene generator and the recipe's overrides.
CASES: dict[str, tuple[Callable[[int], Scene], Mapping[str, Any]]] = {
    "the demo's scenes": (make_scene, {}),
    "the same, by plain fast": (make_scene, PLAIN_FAST_OVERRIDES),
    "on plain white": (partial(make_scene, background_color="white"), {}),
    "at 12 megapixels": (make_upscaled_scene, {}),
    "8 to 16 tiny objects": (make_small_object_scene, {}),
    "the same, without re-initialization or higher resolution": (
        make_small_object_scene,
        {"mil.retry": False, "zoom.enlarge": False},
    ),
    "1 to 3 tiny objects": (partial(make_small_object_scene, min_count=1, max_count=3), {}),
}


def write_dataset(generate_scene: Callable[[int], Scene], seeds: Iterable[int], directory: Path) -> Dataset:
    records = []
    for seed in seeds:
        image, annotations = generate_scene(seed)
        image.save(path := directory / f"{seed}.jpg", quality=90)
        records.append(ImageRecord(path, [annotation.name for annotation in annotations], annotations))
    return assemble_dataset(records, directory, "generated", ProblemLog())


def main(row_pattern: Annotated[str, typer.Option("--rows")] = "") -> None:
    for name in filter(re.compile(row_pattern).search, CASES):
        generate_scene, overrides = CASES[name]
        with tempfile.TemporaryDirectory() as directory:
            train_set = write_dataset(generate_scene, TRAIN_SEEDS, Path(directory))
            test_set = write_dataset(generate_scene, TEST_SEEDS, Path(directory))
            detector = huwsod.train(train_set, set=overrides, out=Path(directory, "run"))
            scores = detector.evaluate(test_set, metric="coco").as_dict()
            negative_paths = [test_set.images.paths[index] for index in np.flatnonzero(~test_set.images.tags.any(1))]
            false_positive_count = sum(len(prediction.detections) for prediction in detector.stream(negative_paths))
        row = {"Size": detector.backbone.settings.size, "AP50": scores["AP50"], "AP": scores["mAP"]}
        row["Boxes on empty scenes"] = f"{false_positive_count} in {len(negative_paths)}"
        store_row("odd-images", name, row, list(CASES))


if __name__ == "__main__":
    typer.run(main)
