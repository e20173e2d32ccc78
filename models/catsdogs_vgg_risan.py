"""RISAN on VGG-16 for cats against dogs at 64x64 (Table 1).

The network, loss, optimizer and schedule are those of `cifar10_vgg_risan.py`, with alpha = 0.9.
"""

import sys

import cifar10_vgg_risan

import keras_risan as kr


def fit_model(task: kr.Task) -> kr.RISAN:
    return cifar10_vgg_risan.fit_model(task, alpha=0.9)


if __name__ == "__main__":
    sys.exit(cifar10_vgg_risan.train_model("cats-vs-dogs", "catsdogs_vgg_risan:fit_model"))
