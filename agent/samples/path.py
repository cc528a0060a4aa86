"""Samples that need no labels: a car's recent track, and where it then went. No I/O."""

import math
from collections import deque

import numpy as np

from agent.samples.batch import Array, Batch, digest, unlabelled
from agent.samples.recent_track import SLACK_S, Pose, RecentTrack, seen_from
from agent.samples.speed import STRETCH_S
from fleetlink.config.sources import PATH_HISTORY_S, PATH_HORIZON_S
from fleetlink.protocol.geo import Fix


class PathWindows:
    """Feed it every fix. It returns the samples that the fix completes, each as a batch of one.

    A window ends on a fix, about once a second. Without labels, it is returned at once.
    """

    def __init__(self, labelled: bool = True) -> None:
        self.needs_s = PATH_HISTORY_S + PATH_HORIZON_S * labelled
        self._labelled = labelled
        self._track = RecentTrack()
        self._waiting: deque[tuple[Pose, Array]] = deque()
        self._began_s = self._taken_s = -math.inf
        self._group: int | None = None

    def feed(self, fix: Fix | None, now_s: float) -> list[Batch]:
        """The receiver's own time counts where it has one, since fixes arrive with jitter."""
        poses = self._track.poses
        if fix is None:
            poses.clear()
            return []
        time_s = now_s if fix.time_s is None else fix.time_s
        if self._labelled and time_s - self._began_s >= STRETCH_S:
            poses.clear()
        self._track.add(time_s, *fix[:4])
        if len(poses) < 2:
            self._waiting.clear()
            self._began_s, self._taken_s, self._group = time_s, -math.inf, None
            return []
        now = poses[-1]
        if self._waiting and self._waiting[-1][0].time_s == now.time_s:  # the same cycle, with more in it
            self._waiting.pop()
            self._taken_s = -math.inf
        if now.time_s - self._taken_s >= 1 - SLACK_S and (x := self._track.window()) is not None:
            self._taken_s = now.time_s
            if not self._labelled:
                return [unlabelled(x)]
            self._waiting.append((now, x))
        samples = []
        while self._waiting and now.time_s - self._waiting[0][0].time_s >= PATH_HORIZON_S - SLACK_S:
            samples.append(self._sample(*self._waiting.popleft()))
        return samples

    def _sample(self, then: Pose, x: Array) -> Batch:
        y = seen_from(then, self._track.poses, np.arange(1, PATH_HORIZON_S + 1))[:, :2].reshape(1, -1)
        if self._group is None:
            self._group = digest(x.tobytes() + y.tobytes())
        return Batch(x, y, np.array([self._group], np.int64))
