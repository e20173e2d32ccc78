"""`risan rollback`: publish an earlier operating point as the next version."""

from dataclasses import replace

from keras_risan.runs.directory import lock_run_directory
from keras_risan.selection.policy import Policy
from keras_risan.utils.errors import make_parameter_error
from keras_risan.utils.progress import forward_logs
from keras_risan.utils.types import MessageCallback, PathLike
from keras_risan.workflows.recalibrate import log_change
from keras_risan.workflows.run import Run, load
from keras_risan.workflows.write_results import stage_next_version, write_next_version


def rollback(
    run: PathLike | Run, version: int, *, export: bool = True, say: MessageCallback | None = None
) -> Run:
    """Publish the operating point of an earlier version again, as the next version.

    TF Serving never reloads a number that it has seen, so no version is deleted or renumbered.

    Args:
        run: A run or its directory.
        version: A number in `run.metrics["versions"]`, as in `serving/<version>`.
        export: Whether to write the SavedModel.
        say: Receives progress messages, such as `print`.

    Returns:
        The updated run.

    Raises:
        RisanError: If the run has no such version.
        GuaranteeError: If the test rows refute that version's guarantee.

    Example:
        `kr.rollback("runs/cases", 1)`
    """
    opened = load(run)
    with forward_logs(say), lock_run_directory(opened.directory):
        opened.reload()
        policies = {entry["version"]: entry["policy"] for entry in opened.metrics["versions"]}
        if version not in policies:
            numbers = ", ".join(map(str, policies))
            raise make_parameter_error(
                "version", f"one of the recorded versions ({numbers})", version
            )
        attempts = opened.policy.certification_attempts
        policy = replace(Policy.from_json(policies[version]), certification_attempts=attempts)
        staged = stage_next_version(opened, policy, opened.score_store, restores=int(version))
        log_change(opened, staged)
        write_next_version(opened, staged, export)
    return opened
