"""The cluster's mean: line 2 of the paper's Algorithm 2."""

from collections.abc import Mapping
from typing import NamedTuple

from fleetlink.protocol.contribution import check_and_clip
from fleetlink.protocol.masking import Sums, add_to
from fleetlink.protocol.messages import Contribution, Receipt, Version
from fleetlink.protocol.weighing import OPPOSED, agreements, is_slight, stands_out, weight
from fleetlink.weights.codec import Codec, Coded, encode_parts
from fleetlink.weights.layout import Layout, Parts
from fleetlink.weights.sums import weighted_means


class ClusterMean(NamedTuple):
    parts: Coded
    residual: Coded
    """What quantising dropped."""
    updates: list[bytes]
    """Those that are in it. The others go to the EPC one by one."""


def cluster_mean(
    updates: Mapping[bytes, Contribution], residual: Coded, layout: Layout, codec: Codec
) -> ClusterMean:
    """Each part is averaged over the cars that trained it, by their weights. Each update has its receipt."""
    base = next(iter(updates.values())).base.peek(Version)
    if base.masking is not None:  # the head can only add them
        total: Sums = {}
        for update in updates.values():
            add_to(total, base.masking.unpack(update.parts, layout))
        return ClusterMean(base.masking.pack(total, layout), {}, list(updates))
    receipts = {key: update.receipts[0].peek(Receipt) for key, update in updates.items()}
    values = {key: check_and_clip(update, layout) for key, update in updates.items()}
    if base.evidence_caps:
        judged = {key: parts for key, parts in values.items() if not is_slight([receipts[key]], base)}
        for key in _opposed(judged, layout):
            del values[key]
    if len(values) < 2:
        return ClusterMean({}, residual, [])
    means = weighted_means(
        (name, part, weight(receipts[key], name, base))
        for key in sorted(values)
        for name, part in values[key].items()
    )
    return ClusterMean(*encode_parts(means, residual, layout, codec), list(values))


def _opposed(updates: Mapping[bytes, Parts], layout: Layout) -> list[bytes]:
    """A mean would hide them from the EPC, which alone can compare them with the whole fleet's."""
    cosines = agreements({key: (updates[key], 1.0) for key in sorted(updates)}, layout)
    if len(cosines) == 2:
        return [key for key, cosine in cosines.items() if cosine < OPPOSED]
    return [key for key in cosines if stands_out(key, cosines)]
