"""Show why images were answered or refused: the same as `risan explain`."""

import sys

from keras_risan.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["explain", *sys.argv[1:]]))
