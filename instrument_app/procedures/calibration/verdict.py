"""A verdict with advice, from a list of checks."""

from typing import TypedDict

from instrument_app.storage.calibrations import Verdict


class Judgement(TypedDict):
    verdict: Verdict
    advice: str


def judge(when_good: str, *checks: tuple[bool, Verdict, str]) -> Judgement:
    """Each check says whether it found fault, how serious that is, and what to do about it."""
    faults = [(verdict, advice) for found, verdict, advice in checks if found]
    if not faults:
        return Judgement(verdict="good", advice=when_good)
    is_bad = any(verdict == "bad" for verdict, _ in faults)
    advice = " ".join(text for verdict, text in faults if verdict == "bad" or not is_bad)
    return Judgement(verdict="bad" if is_bad else "warning", advice=advice)
