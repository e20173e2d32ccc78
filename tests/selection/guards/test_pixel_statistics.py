import json

import numpy as np

from keras_risan.selection.guards.base import GuardInputs
from keras_risan.selection.guards.pixel_statistics import PixelStatisticsGuard


def draw_photos(count, seed):
    rng = np.random.default_rng(seed)
    colors = rng.uniform(60, 200, (count, 1, 1, 3))
    return (colors + rng.normal(0, 25, (count, 12, 12, 3))).clip(0, 255).astype("uint8")


def get_rejections(guard, images):
    return guard.check_rows(GuardInputs(None, encoded=images)).is_rejected


GUARD = PixelStatisticsGuard.fit(draw_photos(300, 0), np.arange(300), 0.003)


def test_familiar_images_pass_even_if_slightly_brighter():
    images = draw_photos(2000, 1)
    assert get_rejections(GUARD, images).mean() <= 0.003
    assert get_rejections(GUARD, images * 1.03).mean() <= 0.005


def test_black_and_white_drawings_are_rejected_after_a_json_round_trip():
    drawings = 255 * (np.random.default_rng(0).random((100, 12, 12, 1)) < 0.2).repeat(3, axis=3)
    restored = PixelStatisticsGuard.from_json(json.loads(json.dumps(GUARD.to_json())))
    assert get_rejections(restored, drawings).all()


def test_constant_images_give_no_guard():
    assert PixelStatisticsGuard.fit(np.ones((30, 8, 8, 1)), np.arange(30), 0.003) is None


def test_histogram_matching_makes_a_synthetic_image_pass():
    rng = np.random.default_rng(0)
    drawings = 255 * (rng.random((100, 12, 12, 1)) < 0.2).repeat(3, axis=3)
    guard, noise = (
        PixelStatisticsGuard.fit(drawings, np.arange(100), 0.003),
        rng.random((5, 12, 12, 3)),
    )
    assert get_rejections(guard, 255 * noise).all()
    assert not get_rejections(guard, 255 * guard.match_histogram(noise)).any()
