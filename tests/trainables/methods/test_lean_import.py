import subprocess
import sys

PROGRAM = """
import sys
from thawtune.trainables.methods.tune.lean_import import import_composer_for_images

import_composer_for_images()
import thawtune.trainables.methods.tune.learner

print(sorted({"composer", "scipy.signal", "transformers"} & sys.modules.keys()))
import transformers

print(transformers.__name__)
"""


def test_composer_is_imported_without_transformers_which_can_be_imported_afterwards():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["['composer']", "transformers"]
