"""The method that a scenario's `method` names."""

import math

from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError
from hw_tests.baselines.ditto import Ditto
from hw_tests.baselines.m_fed import MFed
from hw_tests.learning.methods import Alone, EnHmtfl, Method
from hw_tests.scenario import Scenario

_OWN = {"en-hmtfl": EnHmtfl, "alone": Alone, "central": Alone}
_BASELINES: dict[str, type[Ditto] | type[MFed]] = {"ditto": Ditto, "m-fed": MFed}


def method_for(scenario: Scenario, model: ModelSpec) -> Method:
    name, options = scenario.method, scenario.method_options
    if name in _OWN:
        if options:
            raise UserError(f"method_options: the method {name} has none.")
        return _OWN[name](model)
    for key, value in options.items():
        if key != "pull":
            raise UserError(f"method_options.{key}: the only option of {name} is pull.")
        if not 0 <= value < math.inf:
            raise UserError(f"method_options.pull is {value}. Set it to 0 or more, such as 1.")
    return _BASELINES[name](model, **options)
