"""What private rounds cost, by Opacus's Rényi accountant. It depends on settings alone, never on data."""

import math
import warnings
from functools import lru_cache

from msgspec.structs import replace
from opacus.accountants import RDPAccountant
from scipy.optimize import brentq

from fleetlink.config.privacy import Charge, Privacy, Spent

COUNT_NOISE = 150
"""Each round also looks at the number of samples, with this many times the steps' noise."""

_ORDERS = [*(1 + tenths / 10 for tenths in range(2, 40, 2)), *range(5, 64), 80, 128, 192, 256, 512]
_LEAST_NOISE, _MOST_NOISE = 0.2, 1e6


@lru_cache(maxsize=16)
def noise_for(privacy: Privacy) -> float:
    """The noise with which `privacy.rounds` rounds spend just under `privacy.epsilon`."""

    def overspent(log_noise: float) -> float:
        charge = Charge(math.exp(log_noise), privacy.sample_rate, privacy.steps, privacy.rounds)
        return epsilon_of((charge,), privacy.delta) - (privacy.epsilon or 0)

    low, high = math.log(_LEAST_NOISE), math.log(_MOST_NOISE)
    return _LEAST_NOISE if overspent(low) <= 0 else math.exp(brentq(overspent, low, high, xtol=1e-3) + 2e-3)


@lru_cache(maxsize=16)
def epsilon_of(charges: tuple[Charge, ...], delta: float) -> float:
    accountant = RDPAccountant()
    for each in charges:
        accountant.history.append((each.noise, each.sample_rate, each.steps * each.rounds))
        accountant.history.append((COUNT_NOISE * each.noise, 1.0, each.rounds))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the best order is the last one; the bound holds all the same
        return max(0.0, float(accountant.get_epsilon(delta, _ORDERS)))


def has_room(spent: Spent, privacy: Privacy) -> bool:
    return epsilon_of(_one_more(spent.charges, privacy), privacy.delta) <= (privacy.epsilon or 0)


def after_a_round(spent: Spent, privacy: Privacy) -> Spent:
    charges = _one_more(spent.charges, privacy)
    spent = Spent(charges, epsilon_of(charges, privacy.delta), privacy.delta)
    return spent if has_room(spent, privacy) else replace(spent, used_up=privacy)


def _one_more(charges: tuple[Charge, ...], privacy: Privacy) -> tuple[Charge, ...]:
    new = Charge(noise_for(privacy), privacy.sample_rate, privacy.steps, 1)
    if charges and replace(charges[-1], rounds=1) == new:
        return (*charges[:-1], replace(new, rounds=charges[-1].rounds + 1))
    return (*charges, new)
