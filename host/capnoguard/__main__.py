import sys

from capnoguard.cli import main

sys.exit(main())
