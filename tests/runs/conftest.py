import pytest
from support.score_tables import create_scores_run, replace_slow_writers


@pytest.fixture
def scores_run(monkeypatch):
    replace_slow_writers(monkeypatch.setattr)
    return create_scores_run(300)
