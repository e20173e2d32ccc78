"""How well `risan audit` finds 20% of flipped labels, beside cleanlab, as average precision.

cleanlab ranks the out-of-sample probabilities of a model that it is given: here logistic regression,
its default, and gradient boosting.
"""

import tempfile
import warnings

import numpy as np
from cleanlab.rank import get_label_quality_scores
from common import get_data_directory, print_machine
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import keras_risan as kr
from keras_risan.data import sources
from keras_risan.workflows.stored_plan import restore_plan


def main() -> None:
    warnings.simplefilter("ignore")
    print_machine()
    tables = get_data_directory() / "tables"
    for source in (tables / "spambase.data", tables / "Training Dataset.arff", "digits"):
        with tempfile.TemporaryDirectory() as directory:
            run = kr.train(source, flip_labels=0.2, d=0.3, out=directory)
            plan, doubts = (
                restore_plan(run.directory, run.config),
                kr.audit(run).set_index("id")["doubt"],
            )
        rows = np.random.default_rng(0).permutation(plan.split.development)
        x, y = plan.data.x[rows].reshape(len(rows), -1), plan.data.y[rows]
        flipped = y != sources.load_dataset(source).y[rows]
        scores = {"risan": doubts[plan.data.row_names[rows]]}
        transformer = StandardScaler() if plan.data.x.ndim == 2 else PCA(30, whiten=True)
        for model in (
            LogisticRegression(),
            HistGradientBoostingClassifier(max_iter=50, random_state=0),
        ):
            probabilities = cross_val_predict(
                make_pipeline(transformer, model), x, y, method="predict_proba"
            )
            scores[f"cleanlab, {type(model).__name__}"] = -get_label_quality_scores(
                y, probabilities
            )
        print(
            run.config["name"],
            {
                name: round(average_precision_score(flipped, values), 4)
                for name, values in scores.items()
            },
        )


if __name__ == "__main__":
    main()
