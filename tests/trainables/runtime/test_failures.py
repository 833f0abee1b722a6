import traceback

import pytest

from thawtune.trainables.runtime.worker import failure_of


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("CUDA error: out of memory", "memory"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "memory"),
        ("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`", "memory"),
        ("cuDNN error: CUDNN_STATUS_ALLOC_FAILED", "memory"),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "memory"),
        ("Unable to find a valid cuDNN algorithm to run convolution", "memory"),
        ("GET was unable to find an engine to execute this computation", "memory"),
        ("cuDNN error: CUDNN_STATUS_BAD_PARAM", "error"),
    ],
)
def test_the_libraries_own_words_for_a_want_of_memory(words, kind):
    assert failure_of(RuntimeError(f"{words}\nand advice")).kind == kind


def test_a_cuda_error_ends_the_process_with_its_cause_on_the_last_line():
    error = RuntimeError("CUDA error: an illegal memory access\nCompile with `TORCH_USE_CUDA_DSA`.\n")
    with pytest.raises(RuntimeError) as raised:
        failure_of(error)
    assert (
        traceback.format_exception(raised.value)[-1] == "RuntimeError: CUDA error: an illegal memory access\n"
    )
