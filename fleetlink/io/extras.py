"""Turns a missing optional library into one line that names the extra to install."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from fleetlink.errors import UserError

EXTRA_OF_MODULE = {
    "amqtt": "server",
    "jinja2": "server",
    "nacl": "server",
    "prometheus_client": "server",
    "tensorboardX": "server",
    "dask": "cluster",
    "distributed": "cluster",
    "opacus": "privacy",
    "av": "sensors",
    "can": "sensors",
    "cantools": "sensors",
    "rosbags": "sensors",
    "rich": "demo",
    "scipy": "demo",  # through scikit-learn. Private training asks for Opacus first
    "sklearn": "demo",
    "libsumo": "bench",
    "sumo": "bench",
    "sumolib": "bench",
}


@contextmanager
def naming_extra(extra: str | None = None) -> Iterator[None]:
    """Also a decorator. A command that needs several libraries gives the `extra` that has them all."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (module := (error.name or "").partition(".")[0]) not in EXTRA_OF_MODULE:
            raise
        extra = extra or EXTRA_OF_MODULE[module]
        raise UserError(
            f'this needs the "{extra}" extra. Install the source folder or the wheel again with it, '
            f'as in: pip install ".[{extra}]"'
        ) from None


def require(*modules: str) -> None:
    """For what a child process will import, whose failure would otherwise be all that shows."""
    for module in modules:
        if find_spec(module) is None:
            raise ModuleNotFoundError(f"No module named {module!r}", name=module)
