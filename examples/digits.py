"""A small real sweep: a pretrained ResNet-18 on scikit-learn's handwritten digits.

The digits are the UCI "Optical Recognition of Handwritten Digits" set, by Alpaydin and Kaynak.
"""

import sys
import time

import numpy as np
from sklearn.datasets import load_digits

import thawtune

digits = load_digits()
images = np.rint(digits.images * 255 / 16).astype(np.uint8)

sweep = thawtune.Sweep(
    data=thawtune.Data(dataset=list(zip(images, digits.target, strict=True)), image_size=32, augment="none"),
    epochs=3,
    search=thawtune.Search(trials=4),
)
results = thawtune.run(sweep, out=sys.argv[1] if sys.argv[1:] else time.strftime("runs/digits-%Y%m%d-%H%M%S"))
print(f"\nbest_config: {results.best_config}")
