"""The order of the points, which keeps a drifting bench from favouring a condition."""

from collections import defaultdict
from collections.abc import Iterable

from instrument_app.sweep.point import Point


def interleaved(points: Iterable[Point]) -> list[Point]:
    """Seed by seed; within a seed, setting by setting; within a setting, its conditions in a row.

    Their order turns round from one setting to the next and from one seed to the next, so that a
    steady drift cancels.
    """
    settings: dict[str, int] = {}
    seeds: dict[int, int] = {}
    groups: dict[tuple[int, int], list[Point]] = defaultdict(list)
    for point in points:
        shared = {
            key: value
            for key, value in (point.settings | point.parameters).items()
            if key not in ("condition", "source", "seed")
        }
        setting = settings.setdefault(repr(sorted(shared.items())), len(settings))
        groups[seeds.setdefault(point.parameters["seed"], len(seeds)), setting].append(point)
    return [
        point for place in sorted(groups) for point in groups[place][:: -1 if sum(place) % 2 else 1]
    ]
