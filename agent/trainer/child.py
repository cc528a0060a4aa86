"""The trainer's process: reads a job from its parent, trains, publishes and answers."""

import logging
import os
import pickle
import secrets
import sys
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

import msgspec

from agent.trainer.decoders import load_decoders, save_decoders
from agent.trainer.parent import LENGTH
from agent.trainer.publisher import Publisher
from agent.trainer.settings import TrainerSettings
from agent.trainer.snapshots import open_samples
from fleetlearn.modules import kept_on_the_unit
from fleetlearn.network import network_for
from fleetlearn.pace import Pace, choose_device
from fleetlearn.process import prepare_for_training
from fleetlearn.samples import Joined, Samples
from fleetlearn.train import LocalState, served_encoder, train_round
from fleetlink.errors import UserError
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.training import TrainJob, TrainResult

log = logging.getLogger("trainer")


class Worker:
    def __init__(self, unit: UnitFolder, settings: TrainerSettings) -> None:
        self._unit = unit
        self._publisher = Publisher(unit)
        self.device = choose_device(settings.gpu, settings.gpu_memory)
        self._duty = settings.gpu_duty if self.device == "cuda" else 1.0

    def run(self, job: TrainJob) -> TrainResult:
        try:
            return self._train_and_publish(job)
        except UserError as error:
            return TrainResult(problem=str(error))
        except OSError as error:
            return TrainResult(
                problem=f"the trainer cannot use {error.filename or 'the disk'}: {error.strerror}"
            )
        except Exception as error:  # the user's own module may raise anything
            log.exception("training failed")
            return TrainResult(problem=f"training failed: {error!r}"[:300])

    def _train_and_publish(self, job: TrainJob) -> TrainResult:
        network = network_for(job.model, self.device)
        with ExitStack() as stack:
            samples = open_samples(self._unit, job.model, "train", stack)
            holdout = open_samples(self._unit, job.model, "holdout", stack)
            result, local = self._train(job, samples, holdout)
            if result.problem:
                return result
            save_decoders(self._unit, local, job.training)
            for task in job.model.tasks:
                network.load_encoder(served_encoder(job, result, local.of(task)))
                network.load_task(task, local.of(task))
                with kept_on_the_unit(task) if job.privacy else nullcontext():
                    if score := self._publisher.offer(network, task, job, holdout.get(task)):
                        result.scores[task] = score
        return result

    def _train(
        self, job: TrainJob, samples: dict[str, Samples], holdout: dict[str, Samples]
    ) -> tuple[TrainResult, LocalState]:
        local, seed = load_decoders(self._unit)[0], secrets.randbits(63)
        keep_going = Pace(job.training.budget_s, self._duty).keep_going
        if job.privacy is None:
            return train_round(job, local, samples, seed, device=self.device, keep_going=keep_going)
        from fleetlearn.private_round import private_round  # Opacus is large, and optional

        # One frame can decide whether a whole group is held out. It would then count for all of them.
        whole = {
            task: Joined(data, holdout[task])
            for task, data in samples.items()
            if task in holdout and job.model.tasks[task].trains_only_the_encoder
        }
        return private_round(
            job, local, samples | whole, seed, os.urandom, device=self.device, keep_going=keep_going
        )


def main(home: str, settings: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the user's module prints must not land among the replies
    logging.basicConfig(format="%(name)s: %(message)s")
    with suppress(OSError):  # when memory runs out, the kernel should take this process first
        Path("/proc/self/oom_score_adj").write_text("1000")
    prepare_for_training()
    worker = Worker(UnitFolder(Path(home)), msgspec.json.decode(settings, type=TrainerSettings))
    with suppress(EOFError, BrokenPipeError):
        while True:
            reply = pickle.dumps((worker.run(pickle.load(sys.stdin.buffer)), worker.device))
            replies.writelines([LENGTH.pack(len(reply)), reply])
            replies.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
