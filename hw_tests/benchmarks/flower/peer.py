"""Flower's side of the benchmarks, in both of its modes. Its working folder is $FLWR_HOME."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

HOME = Path(os.environ["FLWR_HOME"])
PLAN = json.loads((HOME / "plan.json").read_text())
"""`tasks`, `model`, `trains_backbone`, `cars`, and `rounds`: each round's training settings."""

Arrays = dict[str, Any]


class FlowerCar:
    def __init__(self, number: int) -> None:
        import msgspec

        from fleetlink.config.model_spec import ModelSpec
        from hw_tests.benchmarks.plain_torch import PlainLoop

        stored = np.load(HOME / f"car{number}.npz")
        samples = {task: (stored[f"{task}.x"], stored[f"{task}.y"]) for task in PLAN["tasks"]}
        model = msgspec.convert(PLAN["model"], ModelSpec)
        self.loop = PlainLoop(model, samples, PLAN["trains_backbone"])

    def train(self, weights: list[Any], round: int) -> Arrays:
        import torch

        from fleetlink.config.training import Training

        for tensor, values in zip(self.loop.shared().values(), weights, strict=True):
            tensor.copy_(torch.tensor(values))
        self.loop.train(Training(**PLAN["rounds"][round - 1]))
        return {name: values.numpy() for name, values in self.loop.shared().items()}


def first_weights() -> Arrays:
    return dict(np.load(HOME / "encoder.npz"))


def as_record(weights: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(values) for name, values in weights.items()})


def reply_with(weights: Arrays) -> RecordDict:
    return RecordDict({"arrays": as_record(weights), "metrics": MetricRecord({"num-examples": 1})})


def note_round(number: int, *_: object) -> None:
    if number:
        with (HOME / "closed.txt").open("a") as file:
            print(time.time(), file=file)


def all_replied(replies: list[Any], *_: object) -> dict[str, Any]:
    """Flower carries on without a client that failed, and such a round would look fast."""
    with (HOME / "replies.txt").open("a") as file:
        print(len(replies), file=file)
    return {}


def train_on_a_supernode(message: Message, context: Context) -> Message:
    weights = message.content["arrays"].to_numpy_ndarrays()
    trained = FlowerCar(context.node_config["car"]).train(weights, message.content["config"]["server-round"])
    return Message(reply_with(trained), reply_to=message)


def run_on_the_superlink(grid: Grid, _context: Context) -> None:
    strategy = FedAvg(
        fraction_evaluate=0,
        min_train_nodes=PLAN["cars"],
        min_available_nodes=PLAN["cars"],
        train_metrics_aggr_fn=lambda *replies: MetricRecord(all_replied(*replies)),
    )
    first = as_record(first_weights())
    strategy.start(grid, first, len(PLAN["rounds"]), train_config=ConfigRecord(), evaluate_fn=note_round)


client_app, server_app = ClientApp(), ServerApp()
client_app.train()(train_on_a_supernode)
server_app.main()(run_on_the_superlink)


def legacy_server(address: str) -> None:
    from flwr import common, server

    strategy = server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=PLAN["cars"],
        min_available_clients=PLAN["cars"],
        initial_parameters=common.ndarrays_to_parameters(list(first_weights().values())),
        on_fit_config_fn=lambda round: {"round": round},
        fit_metrics_aggregation_fn=all_replied,
        evaluate_fn=note_round,
    )
    config = server.ServerConfig(len(PLAN["rounds"]))
    server.start_server(server_address=address, config=config, strategy=strategy)


def legacy_client(address: str, number: str) -> None:
    from flwr import client

    car = FlowerCar(int(number))

    class Client(client.NumPyClient):  # type: ignore[misc]
        def fit(self, parameters: list[Any], config: dict[str, int]) -> tuple[list[Any], int, Arrays]:
            return list(car.train(parameters, config["round"]).values()), 1, {}

    client.start_client(server_address=address, client=Client().to_client(), insecure=True)


def fedavg(cars: str) -> None:
    """Only the averaging, of replies that are already in memory."""
    from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords

    weights = first_weights()
    replies = [reply_with(weights) for _ in range(int(cars))]
    began_s, began_cpu_s = time.perf_counter(), time.process_time()
    aggregate_arrayrecords(replies, "num-examples")
    seconds, cpu_s = time.perf_counter() - began_s, time.process_time() - began_cpu_s
    [peak] = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    figures = {"cars": int(cars), "cars_per_s": int(cars) / seconds, "peak_mib": int(peak.split()[1]) / 1024}
    (HOME / "fedavg.json").write_text(json.dumps(figures | {"update_ms": 1e3 * cpu_s / int(cars)}))


if __name__ == "__main__":
    {each.__name__: each for each in (legacy_server, legacy_client, fedavg)}[sys.argv[1]](*sys.argv[2:])
