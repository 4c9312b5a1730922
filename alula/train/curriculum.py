"""Move through a task's levels as the policy earns them."""

import math
from collections import deque
from collections.abc import Iterable, Mapping

from alula.train.settings import CurriculumSettings


class Curriculum:
    """`index` counts the levels cleared. After the last comes the real task."""

    def __init__(
        self, settings: CurriculumSettings, index: int = 0, recent: Iterable[tuple[float, float]] = ()
    ) -> None:
        self.levels, self.window = settings.levels if settings.enabled else (), settings.window
        self.index = min(index, len(self.levels))
        self.recent = deque(recent)  # episodes and successes, by iteration

    @property
    def complete(self) -> bool:
        return self.index == len(self.levels)

    @property
    def level(self) -> Mapping[str, float]:
        """Its departures from the real task."""
        return {} if self.complete else self.levels[self.index].level

    def promotes(self, episodes: float, success: float) -> bool:
        """Take in the episodes that have just ended, and the share of them that succeeded."""
        if self.complete or not episodes:
            return False
        self.recent.append((episodes, episodes * success))
        ended, succeeded = map(math.fsum, zip(*self.recent, strict=True))
        while ended - self.recent[0][0] >= self.window:
            oldest = self.recent.popleft()
            ended, succeeded = ended - oldest[0], succeeded - oldest[1]
        if ended < self.window or succeeded < self.levels[self.index].bar * ended:
            return False
        self.index += 1
        self.recent.clear()
        return True
