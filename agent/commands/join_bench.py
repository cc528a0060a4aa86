import asyncio

import click

from fleetlink.io.cli import set_option


@click.command()
@click.argument("address")
@click.argument("ticket")
@set_option
def command(address: str, ticket: str, overrides: tuple[str, ...]) -> None:
    """Take a car's place in a run of the bench, which prints this command.

    The agent gets a throwaway identity in a temporary folder. This board's own unit is not touched.
    """
    from agent.hil.guest import join
    from agent.hil.process import on_stop_signals
    from agent.hil.ticket import Ticket

    caught: list[int] = []

    async def until_stopped() -> None:
        task = asyncio.create_task(join(address, Ticket.parse(ticket), click.echo, overrides))

        def stop(number: int) -> None:
            caught.append(number)
            task.cancel()

        on_stop_signals(stop)
        await task

    try:
        asyncio.run(until_stopped())
    except asyncio.CancelledError:
        raise SystemExit(128 + caught[0]) from None
