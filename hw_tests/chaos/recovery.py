"""Once the faults stop, roles must settle and rounds resume."""

from agent.core.vehicle import Vehicle
from hw_tests.chaos.audit import Audit, Violation
from hw_tests.chaos.marks import TASK
from hw_tests.chaos.served import ServedFiles
from hw_tests.virtual.world import World

RECOVERY_S = 180.0  # a half-open connection, a lost answer and a stranded round, one after another
STEADY_S = 3.0
_LOOK_EVERY_S = 0.5


def await_recovery(world: World, audit: Audit) -> None:
    clock, earlier = world.clock, set(audit.trained)
    calm_s = changed_s = clock.now_s
    roles: dict[str, str] = {}
    lacking: list[str] = []
    while clock.now_s < calm_s + RECOVERY_S:
        clock.run_until(clock.now_s + _LOOK_EVERY_S)
        replica = audit.epc_state.replica
        revoked = world.policy.revoked
        cars: list[Vehicle] = [host.core for host in world.cars.values() if host.core]
        cars = [car for car in cars if car.name not in revoked]
        if roles != (roles := {car.name: car.election.head or car.election.role for car in cars}):
            changed_s = clock.now_s
        heads = [name for name, role in roles.items() if role == "CH"]
        counted = {car for car, _ in audit.epc_state.counted - earlier}
        goals = {
            f"one steady cluster ({roles})": len(heads) == 1
            and set(roles.values()) == {"CH", *heads}
            and clock.now_s - changed_s >= STEADY_S,
            "a new update counted from every car": counted >= roles.keys(),
            "a verdict on every earlier update": all(
                earlier.isdisjoint(car.head.forwarder.updates) for car in cars
            ),
            "the EPC's version on every car": all(
                car.replica.version == replica.version and not car.replica.damaged for car in cars
            ),
            "every revocation on every car": all(
                set(revoked) <= set(car.replica.policy.revoked) for car in cars
            ),
        }
        if not (lacking := [goal for goal, met in goals.items() if not met]):
            return
    raise Violation(f"no recovery: {RECOVERY_S:.0f} s after the last fault it lacks {' and '.join(lacking)}")


def await_serving(world: World, files: ServedFiles) -> None:
    """In a paused fleet, every car must come to serve what it should, and the EPC must know of it."""
    clock, paused_s, lacking = world.clock, world.clock.now_s, list[str]()
    cars = [name for name in world.cars if name not in world.policy.revoked]
    while clock.now_s < paused_s + RECOVERY_S:
        clock.run_until(clock.now_s + STEADY_S)
        epc = world.epc.core
        assert epc is not None
        if not (
            lacking := files.lacking(
                cars, epc.replica, world.epc.stored, epc.assessment.vouching.vouched.get(TASK)
            )
        ):
            return
    raise Violation(f"wrongly served: {RECOVERY_S:.0f} s into a pause it lacks {' and '.join(lacking)}")
