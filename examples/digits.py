"""A small real fit, on scikit-learn's handwritten digits.

The digits are the UCI "Optical Recognition of Handwritten Digits" set, by Alpaydin and Kaynak.
"""

import sys
import time

import numpy as np
from sklearn.datasets import load_digits

import thawtune

digits = load_digits()
images = np.rint(digits.images * 255 / 16).astype(np.uint8)
out = sys.argv[1] if sys.argv[1:] else time.strftime("runs/digits-%Y%m%d-%H%M%S")

results = thawtune.fit(list(zip(images, digits.target, strict=True)), out, time_budget="90s")
print(f"\nbest_config: {results.best_config}")
