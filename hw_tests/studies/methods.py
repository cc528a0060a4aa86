"""The product's optional methods on `city`: each by itself, the choice of heads, and an outage."""

from collections.abc import Iterator, Mapping
from statistics import fmean

from hw_tests.studies.outcome import LINKS, Outcome
from hw_tests.studies.series import StudyRun
from hw_tests.studies.table import BOTH, NOT_RUN, both, percent, table

ROUNDS = 40
ROUND_S = 15  # the default pace
CHOICES = {
    "paper": (),
    "by_link_life": ("unit.clustering.by_link_life=true",),
    "by_tasks": ("unit.clustering.by_tasks=true",),
}
METHODS = {
    "default": (),
    "fedavg": ("epc.aggregation.optimizer=fedavg",),
    "fedadam": ("epc.aggregation.optimizer=fedadam",),
    "fedprox": ("epc.training.prox_mu=0.1",),
    "choosy": (*CHOICES["by_link_life"], *CHOICES["by_tasks"]),
    "five-a-round": ("epc.rounds.max_vehicles=5",),
}
EPSILONS = (8, 3, 1)
CHOICE_SEEDS = (1, 2)
MODES = ("wait", "alone", "cluster")
# Who clusters with whom does not depend on what is learnt, so these runs hardly train.
_CROWD = ("vehicles=50", "epc.training.steps=1", "epc.training.batch_size=2")


def _outage(rounds: int) -> tuple[int, int]:
    """The round at which it begins, and how many rounds' time it lasts."""
    return max(1, round(0.075 * rounds)), max(2, rounds // 2)


def runs(rounds: int) -> list[StudyRun]:
    def run(name: str, own: tuple[str, ...], usual: tuple[str, ...] = (), until: int = rounds) -> StudyRun:
        no_curve = (f"curve_every={rounds + 1}", "curve_samples=100")
        return StudyRun(
            name, "city", (*own, "method=en-hmtfl", f"rounds={until}"), ("seed=1", *no_curve, *usual)
        )

    private = {
        f"epsilon-{each}": (f"unit.privacy.epsilon={each}", f"unit.privacy.rounds={rounds}")
        for each in EPSILONS
    }
    start, length = _outage(rounds)
    fault = (
        f'faults=[{{kind="no_cellular", car="all", at_round={start}, for_s={length * ROUND_S}, score=true}}]'
    )
    # Only the cluster's run goes on to the end. The others are there for the outage's last moment.
    ends = {mode: rounds if mode == "cluster" else start + 1 for mode in MODES}
    return [
        *(run(name, own, ("vehicles=10",)) for name, own in (METHODS | private).items()),
        *(
            run(f"choice.{name}.{seed}", (*own, f"seed={seed}"), _CROWD)
            for name, own in CHOICES.items()
            for seed in CHOICE_SEEDS
        ),
        *(run(f"outage.{mode}", (fault, f"epc.no_coverage.mode={mode}"), until=ends[mode]) for mode in MODES),
    ]


def tables(done: Mapping[str, Outcome], rounds: int) -> Iterator[str]:
    tasks = next((each.tasks for each in done.values()), ["score"])

    def at_the_end(run: Outcome) -> list[str]:
        cpu_s = run.summary["train_cpu_s"] / (run.summary["vehicles"] * rounds)
        return [*(both(run.final(task)) for task in tasks), *run.kilobytes(), f"{cpu_s:.2f}"]

    def after_the_outage(run: Outcome) -> list[str]:
        scores = (run.events("test_fault_end", task=task)[0] for task in tasks)
        per_car = (
            len(run.events(each)) / run.summary["vehicles"] for each in ("trained_cut_off", "drift_mixed")
        )
        return [*map(both, scores), *(f"{count:.1f}" for count in per_car)]

    names = [*METHODS, *(f"epsilon-{each}" for each in EPSILONS), "outage.cluster"]
    yield table(
        f"After {rounds} rounds: {BOTH}; kB and the training's CPU-seconds per car and round",
        ["run", *tasks, *LINKS, "CPU"],
        ([name, *(at_the_end(done[name]) if name in done else [NOT_RUN])] for name in names),
    )
    yield table(
        "The choice of heads and members in a crowd, as means over the seeds; kB per car and round",
        [
            "choice",
            "updates counted, %",
            "sent through another car, %",
            "role changes a car and minute",
            *LINKS,
        ],
        ([name, *_choice([done.get(f"choice.{name}.{seed}") for seed in CHOICE_SEEDS])] for name in CHOICES),
    )
    start, length = _outage(rounds)
    outages = {mode: done.get(f"outage.{mode}") for mode in MODES}
    yield table(
        f"At the end of {length * ROUND_S} s without the EPC, from round {start}: {BOTH}",
        ["no_coverage.mode", *tasks, "rounds a car", "means a car"],
        ([mode, *(after_the_outage(run) if run else [NOT_RUN])] for mode, run in outages.items()),
    )


def _choice(seeds: list[Outcome | None]) -> list[str]:
    def figures(run: Outcome) -> list[float]:
        summary, sent = run.summary, run.events("update_sent")
        return [
            summary["updates"]["counted"] / summary["updates"]["trained"],
            fmean(each["head"] != each["node"] for each in sent),
            len(run.events("role")) / (summary["vehicles"] * summary["virtual_s"] / 60),
            *map(float, run.kilobytes()),
        ]

    runs = [run for run in seeds if run]
    if len(runs) < len(seeds):
        return [NOT_RUN]
    counted, relayed, changes, *sent = map(fmean, zip(*map(figures, runs), strict=True))
    return [percent(counted), percent(relayed), f"{changes:.2f}", *(f"{each:.1f}" for each in sent)]
