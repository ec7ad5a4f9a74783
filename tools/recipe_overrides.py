"""Settings that run every stage of a recipe for a step or two."""

from typing import Any

from huwsod.features.backbones import BackboneSettings
from huwsod.training.catalogue import get_inactive_conditions, get_recipe

MINIMAL_VALUES: dict[str, Any] = {
    "backbone.size": 84,
    "mil.steps": 3,
    "views.at_least": 2,
    "head.epochs": 0,
    "head.least_steps": 4,
    "head.width": 8,
    "width": 8,
    "train.epochs": 0,
    "train.least_steps": 2,
    "train.batch": 2,
    "tuning.least_steps": 2,
    "network.hidden": 8,
    "network.bins": 3,
    "network.ccr.strong": 1,
    "network.ssopg.proposals": 16,
    "outside.most": 16,
    "sides.train": 64,
    "sides.test": 64,
    "sos.length": 1,
    "pgt.schedule": 4,
}


def get_minimal_overrides(recipe_name: str) -> dict[str, Any]:
    """The `MINIMAL_VALUES` that apply to a recipe and its first phase, and the smallest backbone of the same kind."""
    recipe, overrides = get_recipe(recipe_name), {}
    for name, value in recipe.values().items():
        key = name.removeprefix("first.")
        if name in get_inactive_conditions(recipe) or not value:  # a part that is off stays off
            continue
        if key == "backbone.name":
            overrides[name] = BackboneSettings.name if "vit" in value else "resnet18.a1_in1k"
        elif key in MINIMAL_VALUES:
            overrides[name] = MINIMAL_VALUES[key]
    return overrides
