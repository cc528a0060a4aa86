"""Why a round lacks a car."""

from epc_server.core.roster import LATELY_S
from fleetlink.protocol.messages import Report

OUT_OF_TOUCH = "out of touch: switched off, or without a link"


def why_missed(report: Report | None, refusal: str, base: int, silent_s: float, round_s: float) -> str:
    """Why a car has no update in the round that built on version `base`, by its latest report."""
    if report is None:
        return "never heard from"
    if silent_s >= LATELY_S:
        return OUT_OF_TOUCH
    if refusal:
        return f"refused: {refusal}"
    if not report.learning and report.waiting_for:
        return f"waiting for {report.waiting_for[0]}"
    if not report.spent and (not report.updates_trained or report.scored_round < report.round):
        return "still training when last heard" if silent_s > round_s else "still training"
    if report.round < base:
        return "not heard during the round" if silent_s > round_s else "had not received the version"
    if report.spent and report.head:
        return "its update was still with its head"
    return "trained, but its update had not arrived"
