"""Prints the lowest version of each dependency that pyproject.toml accepts, for the Python that runs it."""

import sys
from pathlib import Path

import tomli
from packaging.requirements import Requirement
from packaging.version import Version

EXTRAS = ("server", "cluster", "privacy", "sensors", "demo")  # the bench pins its own exactly

project = tomli.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
optional = [line for extra in EXTRAS for line in project["optional-dependencies"][extra]]
for requirement in map(Requirement, project["dependencies"] + optional):
    if requirement.name == project["name"] or (requirement.marker and not requirement.marker.evaluate()):
        continue
    bounds = [each.version for each in requirement.specifier if each.operator in (">=", "==", "~=")]
    if not bounds:
        sys.exit(f"pyproject.toml: {requirement} has no lowest version. Give it one with >=.")
    lowest = Version(bounds[0])
    print(f"{requirement.name}=={lowest.base_version if lowest.is_prerelease else lowest}")
