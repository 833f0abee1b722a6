import io

import numpy as np
import pytest
from PIL import Image
from scenes import part_on_a_belt, scene

from thawtune.trainables.data.fingerprints import fingerprints_of, matches
from thawtune.trainables.data.sources.listing import Entry


def thumbnails(images):
    return np.stack([np.asarray(image.resize((32, 32), Image.Resampling.BILINEAR)) for image in images])


def fingerprints(images):
    entries = [Entry(str(number), "a", digest=str(number)) for number in range(len(images))]
    return np.array(list(fingerprints_of(entries, thumbnails(images)).values()), np.uint64)


def saved_again(image, quality, side):
    content = io.BytesIO()
    image.resize((side, side)).save(content, "JPEG", quality=quality)
    return Image.open(content)


@pytest.mark.parametrize(("quality", "side"), [(92, 120), (70, 120), (92, 70)])
def test_a_picture_is_known_after_it_was_saved_again_and_no_other_is(quality, side):
    old, new = ([scene(seed, (120, 120)) for seed in seeds] for seeds in (range(200), range(200, 400)))
    known = fingerprints(old)
    assert matches(thumbnails([saved_again(image, quality, side) for image in old]), known).mean() >= 0.98
    assert not matches(thumbnails(new), known).any()


def test_new_parts_on_a_belt_and_blank_pictures_are_not_taken_for_old_ones():
    rng = np.random.default_rng(0)
    old, new = ([part_on_a_belt(rng, number % 2) for number in range(100)] for _ in range(2))
    assert not matches(thumbnails(new), fingerprints(old)).any()
    assert len(fingerprints([scene(0), Image.new("RGB", (64, 64), "grey")])) == 1
