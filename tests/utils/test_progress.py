import logging

from keras_risan.utils.progress import forward_logs, is_progress_enabled, suppress_logs

logger = logging.getLogger("keras_risan.example")


def test_messages_reach_the_innermost_callback_only():
    outer, inner = [], []
    with forward_logs(outer.append):
        with forward_logs(inner.append):
            logger.info("a")
        with forward_logs(None):
            logger.info("b")
        with suppress_logs():
            logger.info("c")
    logger.info("d")
    assert (inner, outer) == (["a"], ["b"])


def test_suppressed_warning_reaches_no_handler(caplog):
    with suppress_logs():
        logger.warning("discarded")
        assert not is_progress_enabled()
    logger.warning("kept")
    assert caplog.messages == ["kept"]
