"""How many images a kernel head is solved on at once, and what that costs. It needs no torch."""

# Taps and kernels are compared on at most this many images.
CHOSEN_ON = 1500
MAX_LANDMARKS = 3000  # past this many images, the solution is approximate
SCORED_AT_ONCE = 256  # images, for each of which a quadratic head holds a vector for every output
# A linear classifier is solved on at most this many feature values.
_CLASSIFIER_VALUES = 2**26
_COMPARED_HEADS = 80
_FINAL_SOLUTIONS = 6
CANDIDATE_FEATURES = 35_000
_CHOSEN_FEATURES = 10_000


def kernel_multiply_adds(images: int) -> float:
    """Return about how much arithmetic it takes to choose and solve a head, without the forward pass."""
    compared = min(images, CHOSEN_ON)
    landmarks = min(images, MAX_LANDMARKS)
    choosing = compared**2 * (CANDIDATE_FEATURES + _COMPARED_HEADS * compared)
    kernel = images * landmarks * (_CHOSEN_FEATURES + 2 * landmarks)
    return choosing + kernel + final_multiply_adds(images)


def final_multiply_adds(images: int) -> float:
    """Return the part of that which has to wait for the last image."""
    return _FINAL_SOLUTIONS * min(images, MAX_LANDMARKS) ** 3


def max_classifier_images(features: int) -> int:
    """Return on how many images a network's own classifier is solved, which holds all their features."""
    return _CLASSIFIER_VALUES // features
