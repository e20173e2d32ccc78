"""Train SelectiveNet: `risan train --method selectivenet`. Try `--coverage 0.9`.

Several coverages, as in `--coverage 0.9,0.8,0.7`, train one network each, and print their test errors
beside those of softmax response and MC-dropout.
"""

import sys

from keras_risan.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", "--method", "selectivenet", *sys.argv[1:]]))
