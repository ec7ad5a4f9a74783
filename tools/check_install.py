"""Install the package into a new environment of this interpreter, then train and predict outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHORT_RUN = ["backbone.size=168", "mil.steps=100", "views.at_least=8", "head.least_steps=80", "head.width=16"]


def main(environment_directory: Path) -> None:
    venv.create(environment_directory, with_pip=True)
    scripts = Path(sysconfig.get_path("scripts", "venv", {"base": str(environment_directory)}))
    with tempfile.TemporaryDirectory() as directory:
        variables = os.environ | {"HUWSOD_CACHE": str(Path(directory, "cache")), "TQDM_DISABLE": "1"}

        def run_command(program: str, *arguments: object, strict: bool = False) -> subprocess.CompletedProcess[str]:
            strictness = {"PYTHONPATH": str(ROOT / "tools" / "strict_warnings")} if strict else {}
            command = [str(scripts / program), *map(str, arguments)]
            result = subprocess.run(command, cwd=directory, env=variables | strictness, capture_output=True, text=True)
            if result.returncode:
                sys.exit(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
            return result

        # From git, so that the wheel holds the committed files and no leftovers of an earlier build.
        run_command("pip", "wheel", "--no-deps", f"git+{ROOT.as_uri()}")
        (wheel,) = Path(directory).glob("*.whl")
        run_command("pip", "uninstall", "--yes", "huwsod")
        run_command("pip", "install", "--no-compile", f"{wheel}[onnx,search,tensorboard]")
        script = "import pathlib, huwsod.data.demo as demo; demo.write_scenes(pathlib.Path('scenes'), train=20, test=8)"
        run_command("python", "-c", script)
        overrides = [f"--set={override}" for override in SHORT_RUN]
        run_command("huwsod", "train", "scenes", "--out", "run", "--tracker", "tensorboard", *overrides, strict=True)
        images = Path("scenes", "JPEGImages")
        result = run_command("huwsod", "predict", images, "--model", "run", "--threshold", 0.1, "--json", strict=True)
        if result.stderr or not any(prediction["detections"] for prediction in json.loads(result.stdout)):
            sys.exit(f"Expected detections and no message from predict, but got:\n{result.stdout}{result.stderr}")
    print(f"The wheel trains and predicts on Python {sys.version.split()[0]}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
