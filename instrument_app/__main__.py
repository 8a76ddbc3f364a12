"""`python -m instrument_app` is the `photoncat` command."""

import sys

from instrument_app.cli.main import main

sys.exit(main())
