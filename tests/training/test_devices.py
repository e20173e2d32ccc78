import os
import subprocess
import sys
from pathlib import Path


def test_two_devices_train_the_weights_of_one():
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-m", "support.train_on_two_devices"]
    assert float(subprocess.check_output(command, env=environment).split()[-1]) < 1e-5
