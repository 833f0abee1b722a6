"""Runs an unpruned grid on one worker in this process, for a machine on which Ray cannot be installed.

    python benchmarks/one_worker.py SWEEP.yaml OUT

All but Ray is as in `thawtune run`: the checks, the caches, shared epochs and the run folder.
"""

import sys

from thawtune import api
from thawtune.search.engine.coordinator import Coordinator
from thawtune.search.engine.state import SweepState
from thawtune.search.progress import Progress
from thawtune.search.setup.preparation import prepare
from thawtune.search.store.epoch_store import EpochStore
from thawtune.search.store.image_reserve import ImageReserve
from thawtune.search.store.lease import Lease
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.strategies.proposer import Proposer
from thawtune.search.strategies.sweep.policy import SweepPolicy
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.runtime.worker import Worker


class NoPruning:
    def why_stop(self, trial):
        return None

    def ended(self, trial):
        pass


def main(sweep_file: str, out: str) -> None:
    prepared = prepare(*api.resolve(sweep_file))
    folder = RunFolder(out)
    sweep = prepared.sweep
    record = prepared.record(folder.location)
    allocation = Allocation.of(sweep.resources, [{"CPU": 4, "GPU": 1}])
    with Lease(folder.files) as lease:
        prepared.store_inputs(folder.files)
        folder.commit_sweep(record)
        job = prepared.job(record.id, folder.files, allocation)
        recorder = Recorder(folder, lease, job, [])
        reserve = ImageReserve(job.catalog, prepared.listing, sweep.data, folder.files)
        progress = Progress(prepared.goal, sweep.epochs, quiet=True)
        state = SweepState(job, prepared.goal, recorder, reserve, progress)
        policy = SweepPolicy(state, Proposer(job, []), NoPruning(), prepared.grid)
        coordinator = Coordinator(state, policy, EpochStore(job, []))
        worker = Worker(job)
        while task := coordinator.next_task():
            worker.begin(coordinator.assign(task))
            while coordinator.received(task, worker.step()):
                coordinator.tick()
        worker.end()
        coordinator.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
