import os

from thawtune.trainables.backend import cuda_build, gpu_process


def test_with_a_gpu_the_work_runs_in_one_child_that_ends_with_the_block(monkeypatch):
    monkeypatch.setattr(cuda_build, "best_device", lambda: "cuda")
    with gpu_process.gpu_process() as run:
        children = {run(lambda offset: os.getpid() + offset, 0) for _ in range(2)}
    (child,) = children
    assert child != os.getpid() and not os.path.exists(f"/proc/{child}")
