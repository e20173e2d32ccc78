"""Training without a run directory, and failure injection."""

from dataclasses import replace

import numpy as np

from keras_risan.data.sources import load_dataset
from keras_risan.selection.evaluation import compute_test_metrics
from keras_risan.training.fitting import compute_labeled_scores, fit_plan
from keras_risan.training.plan import TrainingPlan
from keras_risan.training.settings import Settings
from keras_risan.training.trainer import Trainer


def create_plan(x, y, training_count=None, **options):
    data = load_dataset((x, y))
    if training_count:
        data = replace(data, split_labels=np.where(np.arange(len(y)) < training_count, "", "test"))
    return TrainingPlan.create(data, Settings.from_options(options))


def fit_and_evaluate(x, y, training_count, **options):
    plan = create_plan(x, y, training_count, **options)
    pipeline = fit_plan(plan).pipeline
    test = compute_labeled_scores(plan, pipeline, plan.split.test)
    return compute_test_metrics(pipeline.policy, test, pipeline.metadata)


def raise_in_epoch(monkeypatch, epoch, error):
    end_epoch = Trainer._end_epoch

    def end_epoch_or_raise(self, model, logs):
        if len(self.state.history) + 1 == epoch:
            raise error
        end_epoch(self, model, logs)

    monkeypatch.setattr(Trainer, "_end_epoch", end_epoch_or_raise)
