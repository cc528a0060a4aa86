"""The paper's two benchmarks. They run on the shipped cores and links, so their bytes compare with ours."""

import math
from collections.abc import Mapping

from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError
from hw_tests.baselines.ditto import Ditto
from hw_tests.baselines.m_fed import MFed
from hw_tests.learning.methods import Method

_METHODS: dict[str, type[Ditto] | type[MFed]] = {"ditto": Ditto, "m-fed": MFed}


def baseline(name: str, model: ModelSpec, options: Mapping[str, float]) -> Method:
    for key, value in options.items():
        if key != "pull":
            raise UserError(f"method_options.{key}: the only option of {name} is pull.")
        if not 0 <= value < math.inf:
            raise UserError(f"method_options.pull is {value}. Set it to 0 or more, such as 1.")
    return _METHODS[name](model, **options)
