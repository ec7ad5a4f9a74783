"""Packaging. The values live in settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]

setup(
    version=settings["version"],
    description=settings["description"],
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    author=settings["author"],
    keywords=settings["keywords"],
    python_requires=f">={settings['min_python']}",
    packages=find_packages(include=["huwsod", "huwsod.*"]),
    package_data={"huwsod": ["py.typed", "assets/*", "assets/*/*"]},
    install_requires=settings["requirements"].split(),
    extras_require={
        key.removesuffix("_requirements"): value.split() for key, value in settings.items() if "_requirements" in key
    },
    entry_points={"console_scripts": settings["console_scripts"].split()},
)
