"""Selection of TensorFlow's CPU kernels, which must precede its import."""

import os
import platform


def enable_onednn() -> None:
    """Use oneDNN on every x86-64 Linux machine, unless `TF_ENABLE_ONEDNN_OPTS` is already set.

    TensorFlow enables it only with AVX-512 extensions, although its AVX2 convolutions are up to
    twice as fast as Eigen's. Importing the package must not call this: on AVX2, the user's own
    models would convolve a single image over a hundred times more slowly. See `pad_single_image`.
    """
    if (platform.system(), platform.machine()) == ("Linux", "x86_64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
