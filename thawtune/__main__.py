import os
import sys

if sys.path[0] == os.getcwd():  # where a `random.py` would hide the standard library's
    sys.path.append(sys.path.pop(0))

from thawtune.cli import script

script()
