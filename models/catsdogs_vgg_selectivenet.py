"""SelectiveNet on VGG-16 for cats against dogs at 64x64.

The network, loss, optimizer and schedule are those of `cifar10_vgg_selectivenet.py`.
"""

import sys

from cifar10_vgg_selectivenet import train_model

if __name__ == "__main__":
    sys.exit(train_model("cats-vs-dogs"))
