"""Calling a SavedModel from tests, directly or as TF Serving's REST API would."""

import base64
import json

import numpy as np
import tensorflow as tf

DECISION_FIELDS = ("prediction", "abstain", "best_guess", "reason")


class ServedModel:
    def __init__(self, path):
        self.path = path
        self.module = tf.saved_model.load(str(path))

    def get_input_specs(self, signature="serving_default"):
        return self.module.signatures[signature].structured_input_signature[1]

    def predict(self, inputs, signature="serving_default"):
        specs = self.get_input_specs(signature)
        tensors = {name: tf.constant(value, specs[name].dtype) for name, value in inputs.items()}
        decode = np.vectorize(bytes.decode, otypes=[object])
        return {
            name: decode(value.numpy()) if value.dtype == tf.string else value.numpy()
            for name, value in self.module.signatures[signature](**tensors).items()
        }

    def predict_json(self, body):
        """Answer a request in row format. NaN in the request or the reply is an error."""

        def reject_constant(name):
            raise ValueError(f"{name} is not JSON")

        request = json.loads(
            body,
            parse_constant=reject_constant,
            object_hook=lambda item: base64.b64decode(item["b64"]) if "b64" in item else item,
        )
        signature = request.get("signature_name", "serving_default")
        names, instances = list(self.get_input_specs(signature)), request["instances"]
        if not isinstance(instances[0], dict):
            instances = [{names[0]: instance} for instance in instances]
        assert all(set(instance) == set(names) for instance in instances)
        outputs = self.predict(
            {name: [row[name] for row in instances] for name in names}, signature
        )
        columns = {name: values.tolist() for name, values in outputs.items()}
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return json.dumps({"predictions": rows}, allow_nan=False)

    def predict_sample_request(self):
        request = (self.path / "assets.extra/request.json").read_text()
        return json.loads(self.predict_json(request))["predictions"][0]


def assert_same_decisions(actual, expected, tolerance=1e-4):
    for name in DECISION_FIELDS:
        assert list(map(str, actual[name])) == list(map(str, expected[name])), name
    np.testing.assert_allclose(actual["confidence"], expected["confidence"], atol=tolerance)
