import sys

from te.frontend.cli import main

sys.exit(main())
