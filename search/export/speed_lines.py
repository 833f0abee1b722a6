"""What an export's model card says of its latency."""

from thawtune.search.analysis.results import Results
from thawtune.search.export.chosen_model import ChosenModel
from thawtune.search.reports.text.summary_text import EXPORT_FLAGS
from thawtune.spaces.sweep import RUNTIME_NAMES, Runtime
from thawtune.spaces.units import latency_text
from thawtune.trainables.inference.image_model import ImageModel
from thawtune.trainables.inference.runtime_latency import onnx_latency, pytorch_latency


def speed_lines(
    results: Results, chosen: ChosenModel, model: ImageModel | None, onnx: bytes | None, runtime: Runtime
) -> list[str]:
    """`runtime` is that of the file `onnx`. `model` is None if the export may not run it."""
    size = chosen.card.image_size
    times = []
    if model is not None:
        times.append(f"{latency_text(pytorch_latency(model, size))} in PyTorch")
    if onnx is not None:
        times.append(f"{latency_text(onnx_latency(onnx, size))} in {RUNTIME_NAMES[runtime]}")
    lines = [f"On the machine that exported it, one image takes {' and '.join(times)}."] if times else []
    search = results.sweep.search
    if search.max_latency:
        measured = results.record.model_info(chosen.trial.full_config).latency or 0
        lines.append(
            f"The fit's limit was {latency_text(search.max_latency)} in {RUNTIME_NAMES[search.runtime]}, "
            f"where the whole backbone took {latency_text(measured)}."
        )
        if search.runtime not in ("pytorch", runtime):
            lines.append(f"For that runtime, export it with{EXPORT_FLAGS[search.runtime]}.")
    return lines
