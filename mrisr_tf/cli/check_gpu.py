"""`mrisr check-gpu`."""

from mrisr_tf._utils.log_suppression import import_tensorflow
from mrisr_tf.cli.options import MODEL_HELP, Argument, define_command
from mrisr_tf.cli.output import escape_control_characters
from mrisr_tf.errors import MrisrError
from mrisr_tf.presets.model_directory import DEFAULT_PRESET, find_model


@define_command(Argument("--model NAME|PATH", MODEL_HELP))
def check_gpu(model: str = DEFAULT_PRESET) -> None:
    """Check and time upscaling, scoring, training and export on a GPU."""
    find_model(model)  # A mistyped name should not wait for TensorFlow.
    import_tensorflow()
    from mrisr_tf.jobs.gpu_check import run_gpu_check

    failed = []
    for result in run_gpu_check(model):
        status = "ok" if result.has_passed else "FAILED"
        detail = escape_control_characters(result.detail)
        print(f"{result.step:18}{status:7}{result.seconds:6.1f} s  {detail}", flush=True)
        if not result.has_passed:
            failed.append(result.step)
    if failed:
        raise MrisrError(f"These steps failed on the GPU: {', '.join(failed)}.")
