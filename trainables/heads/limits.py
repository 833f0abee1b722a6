"""How many images a kernel head is solved on at once, and what that costs. It needs no torch."""

CHOSEN_ON = 1500  # images at most, on which taps and kernels are compared
MAX_LANDMARKS = 3000  # past this many images, the solution is approximate
_COMPARED_HEADS = 80
_FINAL_SOLUTIONS = 6
_CANDIDATE_FEATURES = 35_000
_CHOSEN_FEATURES = 10_000


def kernel_multiply_adds(images: int) -> float:
    """Return about how much arithmetic it takes to choose and solve a head, without the forward pass."""
    compared = min(images, CHOSEN_ON)
    landmarks = min(images, MAX_LANDMARKS)
    choosing = compared**2 * (_CANDIDATE_FEATURES + _COMPARED_HEADS * compared)
    kernel = images * landmarks * (_CHOSEN_FEATURES + 2 * landmarks)
    return choosing + kernel + _FINAL_SOLUTIONS * landmarks**3
