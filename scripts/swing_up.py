"""`eqlctl swingup`, as a script. It takes the same options."""

import sys

from eqlctl.cli import main

if __name__ == "__main__":
    main(["swingup", *sys.argv[1:]])
