"""What must also hold when updates are masked. It reads each update before its car masks it."""

from functools import partial

import numpy as np

from agent.core.coding import mask_update
from fleetlink.protocol.effects import Compute, Effect, Publish
from fleetlink.protocol.masking import Claim, Reply, Request, is_masked
from fleetlink.protocol.messages import Contribution, ContributionParcel, ToEpc
from fleetlink.security.identity import EPC, Signed
from fleetlink.security.masks import KEYHOLDER
from fleetlink.transport import topics
from fleetlink.transport.transfer import published_chunk
from fleetlink.weights.layout import Vector
from fleetlink.weights.ring import Integers
from fleetlink.wire import content_id, unpack, unpack_one_of
from hw_tests.chaos.audit import Audit, Update, demand
from hw_tests.chaos.host import FrailHost
from hw_tests.chaos.marks import LAYOUT, PART
from hw_tests.virtual.world import World


class MaskedAudit(Audit):
    def __init__(self, world: World, exact: bool) -> None:
        super().__init__(world, exact)
        self._plain: dict[Update, Integers] = {}
        self._masks: set[bytes] = set()
        self._requests: dict[bytes, Request] = {}
        self._opened_by: dict[Claim, bytes] = {}

    def on_effect(self, host: FrailHost, effect: Effect) -> None:
        if (
            isinstance(effect, Compute)
            and isinstance(effect.work, partial)
            and effect.work.func is mask_update
        ):
            self._on_masked(effect.work)
        if not isinstance(effect, Publish) or effect.topic.startswith(topics.V2V):
            super().on_effect(host, effect)
            return
        data = published_chunk(effect.payload).data
        if effect.topic == topics.down(KEYHOLDER):
            signed = unpack(data, Signed)
            self._requests[content_id(signed.body)] = signed.peek(Request)
        elif host.name == KEYHOLDER:
            self._on_reply(unpack(data, Signed).peek(Reply))
        else:
            if host.name != EPC and isinstance(parcel := unpack_one_of(data, ToEpc), ContributionParcel):
                demand(is_masked(parcel.contribution.peek(Contribution).parts), f"in the clear: {host.name}")
            super().on_effect(host, effect)

    def _on_masked(self, work: partial) -> None:  # type: ignore[type-arg]
        *_, terms, secret = work.args
        ring = terms.ring(PART, LAYOUT)
        mask = secret.mask(PART, ring)
        demand(mask.tobytes() not in self._masks, f"a mask is used twice: {secret.vehicle}")
        self._masks.add(mask.tobytes())
        if np.isfinite(work.args[0][PART]).all():
            steps = ring.signed(ring.unpack(work().parts[PART]) - mask)
            self._plain[secret.vehicle, secret.base] = steps[: LAYOUT.parameters]

    def _on_reply(self, reply: Reply) -> None:
        """Whatever the keyholder has forgotten meanwhile."""
        for claim in self._requests[reply.request].claims if reply.masks else ():
            first = self._opened_by.setdefault(claim, reply.request)
            demand(first == reply.request, f"in two sums: {claim.vehicle}'s update to {claim.base}")

    def _check_change(self, updates: list[Update], change: Vector) -> None:
        total = np.sum([self._plain[update] for update in updates], axis=0)
        scale = np.abs(change).max() / max(np.abs(total).max(), 1)
        same = change.any() == total.any() and np.allclose(change, scale * total, atol=1e-2 * scale)
        demand(same, f"the version is not the sum of {updates}")
