"""Fail unless the package is exactly what the notebooks export, and its imports go one way."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LAYERS = ["core", "data", "features", "pipeline", "patches", "regions", "students", "pgt"]
LAYERS += ["inference", "reporting", "training", "api", "ui"]


def read_modules(root: Path) -> dict[Path, str]:
    return {path.relative_to(root): path.read_text(encoding="utf-8") for path in (root / "huwsod").rglob("*.py")}


def main() -> None:
    # Exporting into an empty directory also reveals modules whose notebook was deleted.
    with tempfile.TemporaryDirectory() as directory:
        for name in "pyproject.toml", "_quarto.yml":
            shutil.copy(ROOT / name, directory)
        shutil.copytree(ROOT / "nbs", Path(directory, "nbs"))
        subprocess.run(["nbdev-export"], cwd=directory, check=True)
        expected, actual = read_modules(Path(directory)), read_modules(ROOT)
    if stale := sorted(str(path) for path in expected | actual if expected.get(path) != actual.get(path)):
        sys.exit(f"These modules differ from the notebooks: {', '.join(stale)}. Run: make export")
    for path, source in actual.items():
        layer = path.parent.name
        for imported_layer in re.findall(r"from (?:huwsod\.|\.\.)(\w+)", source) if layer in LAYERS else ():
            if LAYERS.index(imported_layer) > LAYERS.index(layer):
                sys.exit(f"{path} imports from {imported_layer}, which comes after {layer}.")
    print(f"All {len(actual)} modules match the notebooks.")


if __name__ == "__main__":
    main()
