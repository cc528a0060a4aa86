"""The targets of `drive`."""

from functools import partial

from hw_tests.benchmarks.targets import Figures, Target, look_up, ratio


def targets(figures: Figures) -> list[Target]:
    of, swaps = partial(ratio, figures), look_up(figures, "latency.swaps")
    frame = partial(of, "frames.predictor")
    speed = partial(of, "training.whole_trainer")
    sent = partial(of, "units.drive.bytes_per_round.both")

    def slowdown(key: str) -> float | None:
        return of(f"latency.with_training.{key}", f"latency.without_training.{key}")

    def to_vision(key: str) -> float | None:
        return of(f"units.drive.{key}", f"units.vision.{key}")

    return [
        Target("all tasks on a frame / their exported models, one by one", frame("frames.separate"), 1 / 2),
        Target("the same / float32 onnxruntime models", frame("frames.separate_float32"), 1 / 2),
        Target("the same / torch eager", frame("frames.torch_eager"), 1 / 4),
        Target("p99 with / without training", slowdown("p99_ms"), 1.3),
        Target("the same, with the wait for the core", slowdown("p99_with_wait_ms"), 1.3),
        Target(
            f"frames late or failed in {swaps['swaps'] if swaps else 'the'} swaps",
            swaps and swaps["late"] + swaps["failed"],
            0,
        ),
        Target("training, scoring and publishing / a plain loop", speed("training.plain_loop"), at_least=2),
        Target("the same / that loop less its time in the kernel", speed("training.plain_loop_less_kernel")),
        Target("bytes / Flower's, fine-tuning the whole network", sent("flower.whole.both"), 1 / 200),
        Target("bytes / Flower's, sending only the neck", sent("flower.neck.both")),
        Target("daemon memory / that with vision", to_vision("daemon_mib"), 1.2),
        Target("writes to disk / those with vision", to_vision("written_mb_per_round"), 1.2),
    ]
