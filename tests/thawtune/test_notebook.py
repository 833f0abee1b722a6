import pytest
from jupyter_client.manager import start_new_kernel
from samples import settings, wait_for

pytestmark = pytest.mark.slow
DEFINE = """
import pathlib, time, ray, thawtune, torch

def build(config, classes):
    layers = [torch.nn.Conv2d(3, config.width, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()]
    return torch.nn.Sequential(*layers, torch.nn.Linear(config.width, classes))

def pause(config):
    if config.width == 8 and not pathlib.Path({calm!r}).exists():
        pathlib.Path({paused!r}).touch()
        time.sleep(100)

sweep = {values!r} | dict(model=build, callbacks=pause)
"""


def test_a_sweep_in_a_real_kernel(images, tmp_path):
    manager, client = start_new_kernel(cwd=str(tmp_path))

    def outputs(request):
        shown = {}
        while True:
            message = client.get_iopub_msg(timeout=200)
            content = message["content"] if message["parent_header"].get("msg_id") == request else {}
            if content.get("execution_state") == "idle":
                return shown
            shown |= content.get("data", {}) | {
                key: content[key] for key in ("ename", "evalue") if key in content
            }

    def cell(code):
        return outputs(client.execute(code))

    try:
        values = settings(images, {"custom": {"width": [4, 8]}}, search={"max_concurrent": 1})
        assert (
            cell(DEFINE.format(values=values, calm=str(tmp_path / "calm"), paused=str(tmp_path / "paused")))
            == {}
        )
        running = client.execute("thawtune.run(sweep, 'run')")
        wait_for((tmp_path / "paused").exists)
        manager.interrupt_kernel()
        assert outputs(running)["ename"] == "KeyboardInterrupt"
        assert (
            cell("ray.is_initialized(), thawtune.load('run').trials[0].status")["text/plain"]
            == "(False, 'completed')"
        )
        assert "Pass it again" in cell("thawtune.resume('run')")["evalue"]
        assert "Pass it again" in cell("thawtune.load('run').best_model()")["evalue"]

        (tmp_path / "calm").touch()
        assert cell("own = thawtune.embedded_ray()\nown.__enter__();") == {}
        table = cell("thawtune.resume('run', model=build, callbacks=pause)")["text/html"]
        assert table.count("<td>completed</td>") == 2 and "<th>width</th>" in table
        answer = cell("ray.is_initialized(), thawtune.load('run', model=build).best_model().classes")
        assert answer["text/plain"] == "(True, ['blue', 'green', 'red'])"
        cell("own.__exit__(None, None, None)")
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
