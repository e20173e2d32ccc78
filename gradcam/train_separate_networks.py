"""Train Fig. 9's prediction and rejection networks, which share no weights.

It is `risan train --method risan-separate`, on the embedded digits unless --dataset says otherwise.
"""

import sys

from keras_risan.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", "--method", "risan-separate", "--dataset", "digits", *sys.argv[1:]]))
