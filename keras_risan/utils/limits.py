"""Size limits. Larger input is rejected before it can exhaust memory."""

from keras_risan.utils.errors import RisanError

MAX_COLUMNS = 10_000
MAX_CLASSES = 1_000
MAX_IMAGE_PIXELS = 150_000_000
MAX_IMAGE_SIZE = 1_024  # The side of the model's input.
MAX_UNPACKED_BYTES = 16 * 2**30
MAX_SVM_ROWS = 3_000


def check_limit(count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise RisanError(f"{count:,} {what} exceed the limit of {limit:,}. {remedy}")
