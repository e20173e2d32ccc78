"""Train RISAN: the same as `risan train`. Try `--dataset cifar --d 0.1 --recipe fast`."""

import sys

from keras_risan.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
