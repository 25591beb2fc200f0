"""A run of the reference whose bounds hold for a shader with races too."""

from dataclasses import replace

from tracetool.lazy_dataclass import dataclass
from tracetool.reference import Evaluation, Settings, StoreLog, evaluate
from tracetool.trace.model import Dispatch
from tracetool.verdict.races.detector import RaceDetector
from tracetool.verdict.reconvergence import Reconvergence


@dataclass(frozen=True)
class Prediction:
    evaluation: Evaluation
    races: RaceDetector


def predict(dispatch: Dispatch, settings: Settings) -> Prediction:
    """The reference runs in lockstep, where a race has one outcome. A second run marks what the races decide."""
    detector, reconvergence = RaceDetector(dispatch), Reconvergence(dispatch)
    # Where products leave doubt, the judge emulates the workgroups that store the doubted elements.
    logs = [StoreLog()] if dispatch.reflection and dispatch.reflection.products else []
    evaluation = evaluate(dispatch, replace(settings, observers=(*settings.observers, detector, reconvergence, *logs)))
    if detector.contested and evaluation.status == "ok":
        marker = RaceDetector(dispatch, detector.contested)
        evaluation = evaluate(dispatch, replace(settings, observers=(marker, reconvergence)))
    return Prediction(replace(evaluation, stores=next(iter(logs), None)), detector)
