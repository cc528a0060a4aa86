"""How the cars' messages reach the EPC: whether they can, whose they are, and the parcels that they make."""

from epc_server.core.batches import Arrival, fleet_inbox, receive
from epc_server.core.lookout import Lookout
from epc_server.core.progress import NO_BROKER
from epc_server.core.replies import Replies
from epc_server.core.roster import STRANGER_PROBLEM, Roster
from fleetlink.protocol.drops import Complaints
from fleetlink.protocol.effects import Effects, Subscribe
from fleetlink.protocol.events import Delivered
from fleetlink.protocol.replica import Replica
from fleetlink.security.masks import KEYHOLDER
from fleetlink.transport import topics


class Reception:
    def __init__(
        self, replica: Replica, roster: Roster, replies: Replies, with_workers: bool, out: Effects
    ) -> None:
        self._replica = replica
        self._roster = roster
        self._replies = replies
        self._with_workers = with_workers
        self._out = out
        self._inbox = fleet_inbox(replica.max_parcel_bytes)
        self._strangers = Complaints("vehicle_problem", out)
        self.lookout = Lookout(out)
        self._online = False
        self._intake_problem = "they are starting" if with_workers else None

    @property
    def lack(self) -> str | None:
        """What the EPC needs before it can hear the cars."""
        if not self._online:
            return NO_BROKER
        return self._intake_problem and f"its intake workers: {self._intake_problem}"

    def on_connected(self, now_s: float) -> None:
        self._online = True
        self._out.add(Subscribe(topics.up(KEYHOLDER if self._with_workers else "+")))
        if self._with_workers:
            self.lookout.on_connected(now_s)
        self._call_the_roll()

    def on_disconnected(self) -> None:
        self._online = False

    def on_intake_state(self, problem: str | None) -> None:
        self._intake_problem = problem
        self._call_the_roll()

    def on_delivered(self, event: Delivered, now_s: float) -> Arrival | None:
        sender = event.topic.rpartition("/")[2]
        if self._with_workers and (sender in self._roster.enrolled or sender in topics.SERVERS):
            return None  # the lookout has overheard what is for a worker
        self.check_sender(sender)
        return receive(self._inbox, event, now_s)

    def check_sender(self, sender: str) -> None:
        """Refuses a stranger or a revoked car before anything is kept."""
        if sender not in self._roster.enrolled:
            self._strangers.log(0, vehicle=sender, problem=STRANGER_PROBLEM)
            self._replies.answer(sender)
        self._roster.key(sender, self._replica.policy.revoked)

    def tick(self, now_s: float) -> None:
        if self._with_workers:
            self.lookout.tick(now_s)
        self._inbox.prune(0, now_s)

    def _call_the_roll(self) -> None:
        """What was sent while nobody listened is lost, and each car's report finds that out."""
        if self.lack is None:
            self._replies.ask_every_car_to_report()
