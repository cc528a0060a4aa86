"""Flower's SecAgg+, with its default ranges and the fewest shares that it takes. Clients train nothing."""

from typing import Any

import numpy as np
from flwr import client, common, server
from flwr.app import Context
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import Grid, ServerApp

from hw_tests.benchmarks.flower.peer import PLAN, all_replied, first_weights, note_round


class Client(client.NumPyClient):  # type: ignore[misc]
    def fit(self, parameters: list[Any], _config: object) -> tuple[list[Any], int, dict[str, Any]]:
        return [values + np.float32(0.001) for values in parameters], 1, {}


def client_fn(context: Context) -> Any:
    return Client().to_client()


def run_on_the_superlink(grid: Grid, context: Context) -> None:
    strategy = server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=PLAN["cars"],
        min_available_clients=PLAN["cars"],
        initial_parameters=common.ndarrays_to_parameters(list(first_weights().values())),
        fit_metrics_aggregation_fn=all_replied,
        evaluate_fn=note_round,
    )
    workflow = DefaultWorkflow(SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2))
    workflow(grid, server.LegacyContext(context, server.ServerConfig(len(PLAN["rounds"])), strategy))


client_app, server_app = ClientApp(client_fn, mods=[secaggplus_mod]), ServerApp()
server_app.main()(run_on_the_superlink)
