"""The phase that continues the trials which an earlier driver left unfinished."""

from collections import deque

from thawtune.search.engine.phase import Phase, Resume, TrialRecords


class ResumeInterrupted(Phase):
    """Resumes each such trial once. If the trial is interrupted again, it waits for the next driver."""

    def __init__(self, records: TrialRecords) -> None:
        self._waiting = deque(trial.trial for trial in records.trials if trial.is_cut_short)

    def next(self, records: TrialRecords) -> Resume | None:
        return Resume(self._waiting.popleft()) if self._waiting else None
