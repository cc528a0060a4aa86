"""From a file or a built-in name, and `--set`, to one checked scenario with absolute paths."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from fleetlearn import model_file
from fleetlink.config.settings import build_settings, parse_overrides
from fleetlink.errors import UserError
from fleetlink.io.files import read_toml
from hw_tests.mobility.sources import GENERATED, track_files
from hw_tests.scenario import expectations
from hw_tests.scenario.keys import Scenario, TaskFiles, spelled

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("built_in").glob("*.toml"))}


def load_scenario(name_or_path: str, overrides: Sequence[str] = ()) -> Scenario:
    """Paths in a file start from its folder, and those in `--set` from the working folder."""
    path = BUILT_IN.get(name_or_path.lower(), Path(name_or_path).expanduser())
    if not path.is_file():
        raise UserError(f"no scenario {name_or_path}. Name a TOML file or one of: {', '.join(BUILT_IN)}.")
    layers = {name_or_path: read_toml(path), "--set": _with_lists(parse_overrides(overrides))}
    typed = {pair.partition("=")[2].strip() for pair in overrides}

    def locate(written: str) -> str:
        return str(((Path() if written in typed else path.parent) / Path(written).expanduser()).resolve())

    scenario = _with_paths(build_settings(Scenario, layers), locate)
    if drives := len(track_files(scenario.mobility)):
        # A built-in scenario knows nothing of the user's drives, so they outrank it.
        ranked = [(name_or_path, layers[name_or_path]), ("mobility", {"vehicles": drives})]
        layers = dict(ranked if path in BUILT_IN.values() else ranked[::-1]) | layers
        scenario = _with_paths(build_settings(Scenario, layers), locate)
    for text in scenario.expect:
        expectations.parse(text)
    return _with_known_cars(scenario, name_or_path)


def _with_lists(value: Any) -> Any:
    """`--set 'faults=[{kind="epc_restart", at_s=60}]'`"""
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    if not value.startswith(("[", "{")):
        return value
    try:
        return msgspec.toml.decode(f"value = {value}")["value"]
    except msgspec.DecodeError as error:
        raise UserError(f"--set: {value} is not valid TOML: {error}") from None


def _with_paths(scenario: Scenario, locate: Callable[[str], str]) -> Scenario:
    def optional(written: str | None) -> str | None:
        return locate(written) if written else None

    mobility, model = scenario.mobility, scenario.model
    return replace(
        scenario,
        mobility=mobility.lower() if mobility.lower() in GENERATED else locate(mobility),
        model=model.lower() if model.lower() in model_file.BUILT_IN else locate(model),
        data=optional(scenario.data),
        tasks={task: TaskFiles(optional(of.train), optional(of.test)) for task, of in scenario.tasks.items()},
        cars={
            name: replace(car, data=car.data and {task: locate(path) for task, path in car.data.items()})
            for name, car in scenario.cars.items()
        },
    )


def _with_known_cars(scenario: Scenario, source: str) -> Scenario:
    names = scenario.names

    def known(written: str, key: str, *others: str) -> str:
        if spelled(written) not in (*others, *names):
            raise UserError(f"{source}: {key}: there is no car {written!r}, only {names[0]} to {names[-1]}.")
        return spelled(written)

    cars = {known(name, "cars"): car for name, car in scenario.cars.items()}
    if len(cars) < len(scenario.cars):
        raise UserError(f"{source}: two of cars.{', cars.'.join(scenario.cars)} are the same car.")
    faults = tuple(
        replace(
            fault,
            car=fault.car and known(fault.car, f"faults[{index}].car", "all", "head"),
            like=fault.like and known(fault.like, f"faults[{index}].like"),
        )
        for index, fault in enumerate(scenario.faults)
    )
    return replace(scenario, cars=cars, faults=faults)
