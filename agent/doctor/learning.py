"""Checks of what training and inference need."""

import importlib.util
from contextlib import closing
from pathlib import Path

from agent.doctor.finding import Examination, Finding, failed, ok, skipped, warning
from agent.samples.store.sample_store import SampleStore
from fleetlink.errors import UserError

NVIDIA_SIGNS = (Path("/dev/nvidiactl"), Path("/etc/nv_tegra_release"))
_CPU = "CPUExecutionProvider"


def agent(exam: Examination) -> Finding:
    if exam.status_problem:
        return failed(exam.status_problem, "See what it last said: journalctl -u vehicle-agent")
    if exam.status is None:
        return warning(
            "it is not running", "Run `sudo systemctl start vehicle-agent`, or `vehicle-agent start`."
        )
    if reasons := exam.status["waiting_for"]:
        return warning(
            f"it runs, and waits for {'; '.join(reasons)}", "See to that, or to the findings below."
        )
    return ok(f"it runs, and has trained {exam.status['updates_trained']} updates")


def masks(exam: Examination) -> Finding:
    if not (keyholder := exam.settings.masking.keyholder):
        return skipped("masking.keyholder is not set")
    if exam.unit.identity().mask_keys is None:
        return failed("there is no mask key", "Run `vehicle-agent mask-card`, and have its card admitted.")
    return ok(f"it sends only masked updates, with the keyholder {keyholder}")


def data(exam: Examination) -> Finding:
    model = exam.unit.model()
    with closing(SampleStore(exam.unit.samples)) as store:
        inventory = store.inventory(model)
    counts = {task: splits["train"] for task, splits in inventory.usable.items()}
    unused = inventory.details()
    comeback = "Those not used come back into use when the fleet's model has their class or shape again."
    if not any(counts.values()):
        remedy = f"Run `vehicle-agent add-data TASK PATH`. The tasks are: {', '.join(model.tasks)}."
        return failed(
            "; ".join(["there are no training samples, so this car only relays for others", *unused]),
            f"{remedy} {comeback}" if unused else remedy,
        )
    usable = ", ".join(f"{count} samples of {task}" for task, count in counts.items())
    return warning("; ".join([usable, *unused]), comeback) if unused else ok(usable)


def model_code(exam: Examination) -> Finding:
    """Looks for the packages without importing them, which would cost a trainer's memory."""
    model = exam.unit.model()
    modules = [part.module for part in model.encoder.values()]
    modules += [part.backbone for part in model.encoder.values() if part.backbone and part.trains_backbone]
    for task in model.tasks.values():
        modules += filter(None, (task.kind, task.stem, task.decoder, task.loss, task.metric))
    packages = {"torch"} | {name.partition(":")[0].partition(".")[0] for name in modules if ":" in name}
    if missing := sorted(name for name in packages if importlib.util.find_spec(name) is None):
        return failed(
            f"the model {model.name} needs {', '.join(missing)}, which is not installed",
            "Run the installer again with --model-package, or install it with the agent's pip.",
        )
    return ok(f"{model.name}; installed: {', '.join(sorted(packages))}")


def inference(exam: Examination) -> Finding:
    from agent.serving.backbone import BackboneError
    from agent.serving.inference import ServedModel

    providers = set()
    for task in exam.unit.model().tasks:
        try:
            providers.add(ServedModel(exam.unit.models / f"{task}.onnx").provider)
        except BackboneError as error:
            return failed(error.problem, error.remedy)
        except (UserError, FileNotFoundError) as error:
            return failed(str(error), f"Copy {task}.onnx from the fleet's models/ folder.")
    if _CPU in providers and any(sign.exists() for sign in NVIDIA_SIGNS):
        return warning(
            f"this board has an NVIDIA GPU, but onnxruntime uses {_CPU}",
            "Install the board's onnxruntime-gpu and run the installer again. "
            "The car's user must be in the groups video and render.",
        )
    return ok(f"every task predicts, with {', '.join(sorted(providers))}")
