"""Check that a full-size recipe can overfit a few real images: train on them at a small size, and score them."""

import json
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from subsets import restrict_classes, select_per_class

import huwsod
from huwsod.data.reading import open_dataset
from huwsod.training.catalogue import get_recipe
from huwsod.training.runs import METRICS
from results import store_row


def main(
    data: str,
    recipe_name: str,
    epochs: int = 15,
    min_size: Annotated[int, typer.Option("--side", help="The shorter side of an image, in pixels.")] = 96,
    overrides: Annotated[list[str] | None, typer.Option("--set")] = None,
) -> None:
    dataset = open_dataset(data, "train")
    single_tag_set = dataset.select(np.flatnonzero(dataset.images.tags.sum(1) == 1).tolist())
    train_set = select_per_class(1)(restrict_classes(single_tag_set, ["bus", "cat", "horse"]))
    defaults = {"sides.train": min_size, "sides.test": min_size, "train.epochs": epochs, "train.batch": 1}
    defaults |= {"network.ssopg.proposals": 32, "network.ssopg.least_side": 16, "network.ccr.strong": 0, "pgt.k": 1}
    setting_names = get_recipe(recipe_name).values().keys()
    applicable = {name: value for name, value in (defaults | {"source": "voc07"}).items() if name in setting_names}
    recipe = get_recipe(get_recipe(recipe_name, applicable), overrides)
    with tempfile.TemporaryDirectory() as run_directory:
        detector = huwsod.train(train_set, recipe=recipe, out=run_directory)
        steps = [json.loads(line) for line in Path(run_directory, METRICS).read_text().splitlines()]
    losses = [step.get("mil", step.get("class")) for step in steps if "mil" in step or "class" in step]
    top_labels = [detections.labels[0] for detections in detector.detect_all(train_set.images.paths)]
    correct_count = train_set.images.tags[np.arange(len(top_labels)), top_labels].sum()
    options = [f"--epochs {epochs} --side {min_size}", *(f"--set {override}" for override in overrides or ())]
    row = {
        "First loss": f"{np.mean(losses[:3]):.3f}",
        "Last loss": f"{np.mean(losses[-3:]):.3f}",
        "Right class": f"{correct_count} of {len(top_labels)}",
        "CorLoc": detector.evaluate(train_set).corloc,
        "Options": " ".join(options),
    }
    store_row("overfit", recipe_name, row)


if __name__ == "__main__":
    typer.run(main)
