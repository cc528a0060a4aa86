"""What the fuzzer aims at."""

from random import Random

from hw_tests.chaos.fuzzing import FuzzTargets


def test_running_cores_survive_whatever_an_enrolled_car_signs():
    """The fuzzer's targets, with plain random damage to its starting inputs."""
    targets, random = FuzzTargets(), Random(0)
    for sample in targets.samples():
        for _ in range(60):
            damaged = bytearray(sample)
            for _ in range(random.randint(1, 3)):
                damaged[random.randrange(1, len(damaged))] = random.choice(
                    [0, 1, 0x7F, 0xC0, random.randrange(256)]
                )
            targets.feed(bytes(damaged))
    assert {"malformed message", "bad signature"} <= targets.refusals
