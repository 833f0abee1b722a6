import sys

from thawtune.cli import main

sys.exit(main())
