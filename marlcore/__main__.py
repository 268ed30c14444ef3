import sys

from marlcore.cli import main

sys.exit(main())
