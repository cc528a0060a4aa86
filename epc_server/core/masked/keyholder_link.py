"""The EPC's end of its talk with the keyholder: whether it is there, whom it admits, and one open request."""

import math

from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.masking import MAX_PARCEL_BYTES, Claim, Group, MaskTerms, Reply, Request
from fleetlink.security.identity import Keys, Signed
from fleetlink.security.masks import KEYHOLDER
from fleetlink.transport import topics
from fleetlink.transport.transfer import MQTT_CHUNK_BYTES, Inbox, publish, published_chunk
from fleetlink.wire import Stored, content_id, pack, unpack

KEY = "masked_admitted"
CALL_EVERY_S = 5.0
CALL_AGAIN_S = 1.0  # until it has answered
AWAY_AFTER_S = 8.0


class KeyholderLink:
    def __init__(self, keys: Keys, stored: Stored, out: Effects) -> None:
        self._keys = keys
        self._out = out
        self._inbox = Inbox(MQTT_CHUNK_BYTES, MAX_PARCEL_BYTES, MAX_PARCEL_BYTES)
        self._note_admitted(unpack(stored[KEY], list[bytes]) if KEY in stored else [])
        self.session: Signed | None = None
        self._called_at_s = self._asked_at_s = -math.inf
        self._silent_since_s = math.inf
        self._calls: dict[bytes, float] = {}
        """The unanswered ones. Only a reply to one of them counts, so that an old one cannot be replayed."""
        self._asked: Signed | None = None

    def is_away(self, now_s: float) -> bool:
        return now_s - self._silent_since_s >= AWAY_AFTER_S

    def call_if_due(self, now_s: float) -> None:
        if now_s - self._called_at_s >= (CALL_AGAIN_S if self._calls else CALL_EVERY_S):
            call, self._called_at_s = self._keys.sign(Request(now_s, self._admitted_id)), now_s
            self._calls = {key: at_s for key, at_s in self._calls.items() if now_s - at_s < AWAY_AFTER_S}
            self._calls[content_id(call.body)] = now_s
            self._silent_since_s = min(self._silent_since_s, now_s)
            self._send(call)

    def ask(self, terms: MaskTerms, claims: list[Claim], groups: dict[str, Group], now_s: float) -> None:
        self._asked = self._keys.sign(Request(now_s, self._admitted_id, terms, claims, groups))
        self._asked_at_s = now_s
        self._send(self._asked)

    def withdraw(self) -> None:
        self._asked = None

    def on_delivered(self, payload: bytes, keyholder: bytes | None, now_s: float) -> Reply | None:
        """The reply to the open request, once it has come."""
        if keyholder is None:
            raise Refused("no keyholder is enrolled")
        if (whole := self._inbox.add(KEYHOLDER, published_chunk(payload), now_s)) is None:
            return None
        reply = unpack(whole, Signed).verify(Reply, keyholder)
        is_awaited = self._asked is not None and reply.request == content_id(self._asked.body)
        if not is_awaited and reply.request not in self._calls:
            return None
        self.session, self._silent_since_s = reply.session, math.inf
        if reply.admitted is not None:
            self._note_admitted(reply.admitted)
            self._out.store(KEY, pack(reply.admitted))
        if is_awaited:
            self._asked = None
            return reply
        if self._asked is not None and self._calls[reply.request] > self._asked_at_s:
            self._asked_at_s = now_s  # it answers in order, so the request or its reply was lost
            self._send(self._asked)
        self._calls = {}
        return None

    def _note_admitted(self, admitted: list[bytes]) -> None:
        self.admitted, self._admitted_id = frozenset(admitted), content_id(pack(admitted))

    def _send(self, request: Signed) -> None:
        publish(self._out, topics.down(KEYHOLDER), pack(request))
