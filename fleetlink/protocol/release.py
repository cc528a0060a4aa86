"""A release carries a version's values: whole, or as the delta from its parent."""

from fleetlink.errors import Refused
from fleetlink.protocol.messages import Release, Version
from fleetlink.security.identity import Signed
from fleetlink.weights.codec import Coded, decode_parts, exact
from fleetlink.weights.layout import Layout, Parts


def apply_delta(encoder: Parts, changes: Coded, layout: Layout) -> Parts:
    return with_changes(encoder, decode_parts(changes, layout), layout)


def with_changes(encoder: Parts, changes: Parts, layout: Layout) -> Parts:
    """Weights travel as differences, running statistics as plain values."""
    changed = {
        name: values if layout.parts[name].kind == "statistics" else encoder[name] + values
        for name, values in changes.items()
    }
    return encoder | changed


def changes_between(before: Parts, after: Parts, layout: Layout) -> Parts:
    """The reverse of `with_changes`, for the parts in `after`."""
    return {
        name: values if layout.parts[name].kind == "statistics" else values - before[name]
        for name, values in after.items()
    }


class HashMismatch(Refused):
    def __init__(self) -> None:
        super().__init__("a version does not match its signed hash")


def open_release(release: Release, encoder: Parts, layout: Layout) -> Parts:
    """The encoder that a verified release makes of this one."""
    if release.whole:
        result = encoder | decode_parts(release.parts, layout)
    else:
        result = apply_delta(encoder, release.parts, layout)
    if not is_intact(release.version.peek(Version), result, layout):
        raise HashMismatch
    return result


def is_intact(version: Version, encoder: Parts, layout: Layout) -> bool:
    sizes = {name: values.size for name, values in encoder.items()}
    whole = sizes == {name: part.size for name, part in layout.parts.items()}
    return whole and layout.sha256(encoder) == version.sha256


def whole_release(version: Signed, encoder: Parts, layout: Layout) -> Release:
    return Release(version, True, {name: exact(encoder[name]) for name in layout.travelling})
