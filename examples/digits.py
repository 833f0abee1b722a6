"""A small real search, on scikit-learn's handwritten digits.

The digits are the UCI "Optical Recognition of Handwritten Digits" set, by Alpaydin and Kaynak.
"""

import sys
import time

import numpy as np
from sklearn.datasets import load_digits

import thawtune

digits = load_digits()
images = np.rint(digits.images * 255 / 16).astype(np.uint8)
labelled = list(zip(images, digits.target, strict=True))
out = sys.argv[1] if sys.argv[1:] else time.strftime("runs/digits-%Y%m%d-%H%M%S")

data = {"dataset": labelled[:700], "val": labelled[700:1300], "test": labelled[1300:], "image_size": 48}
results = thawtune.run(thawtune.Sweep(data=data, search={"time_budget": "90s"}), out)
print(f"\nbest_config: {results.best_config}")
