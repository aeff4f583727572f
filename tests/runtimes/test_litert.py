import multiprocessing
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import mrisr_tf
from mrisr_tf.inference import planes
from mrisr_tf.presets.model_directory import list_presets
from mrisr_tf.presets.model_spec import PartsSpec
from mrisr_tf.runtimes import litert, open_runtime, tiled
from mrisr_tf.runtimes.base import make_sample_request
from mrisr_tf.runtimes.numpy_parts import NumpyParts
from tests.phantoms import head


def test_later_calls_open_no_interpreter(monkeypatch):
    image = head((24, 24, 1))
    first = mrisr_tf.upscale(image)
    monkeypatch.setattr(litert, "Interpreter", None)
    np.testing.assert_array_equal(mrisr_tf.upscale(image), first)


def test_a_model_whose_file_changed_is_opened_again(tmp_path):
    directory = shutil.copytree(list_presets()["fast"].path, tmp_path / "model")
    mrisr_tf.upscale(head((24, 24, 1)), model=directory)
    (directory / "model.tflite").write_text("not a model")
    with pytest.raises(mrisr_tf.InputError, match="damaged"):
        mrisr_tf.upscale(head((24, 24, 1)), model=directory)


@pytest.mark.parametrize("threads", [2, 3])
def test_threads_do_not_change_the_result(threads):
    image, factor = head((100, 100, 4)), (2, 2, 1)
    alone = mrisr_tf.upscale(image, factor=factor, threads=1)
    together = mrisr_tf.upscale(image, factor=factor, threads=threads)
    np.testing.assert_allclose(together, alone, atol=1e-5 * alone.max())


@pytest.mark.parametrize(
    ("slice_count", "side", "pixel_bytes", "expected"),
    [(40, 128, 400, (4, 1)), (1, 128, 400, (1, 4)), (40, 512, 400, (2, 2)), (40, 512, 900, (1, 4))],
)
def test_cpus_share_an_interpreter_if_memory_is_short(slice_count, side, pixel_bytes, expected):
    runtime = open_runtime("fast", threads=4)
    assert runtime._divide_cpus(slice_count, side**2, pixel_bytes) == expected


def get_blas_thread_counts():
    return {library["num_threads"] for library in litert._find_blas().info()}


@pytest.fixture
def threaded_blas():
    with threadpoolctl.threadpool_limits(2, "blas"):
        yield


@pytest.mark.usefixtures("threaded_blas")
def test_blas_is_limited_until_the_last_overlapping_request_ends():
    request, runtime = make_sample_request((2, 8, 8), (16, 16)), open_runtime("fast")
    first, second = (runtime.run_slices("full", request["slices"], request) for _ in range(2))
    next(first)
    next(second)
    list(first)
    assert get_blas_thread_counts() == {1}
    list(second)
    assert get_blas_thread_counts() == {2}


@pytest.mark.usefixtures("threaded_blas")
def test_an_interrupt_between_batches_ends_the_request(monkeypatch):
    def interrupt_after_one_batch(batches, min_count):
        next(batches)
        raise KeyboardInterrupt

    monkeypatch.setattr(planes, "_join_batches", interrupt_after_one_batch)
    existing_threads = set(threading.enumerate())
    # An interactive session keeps the traceback, and with it each frame's generators.
    with pytest.raises(KeyboardInterrupt) as interrupt:
        mrisr_tf.upscale(head((24, 24, 4)))
    assert interrupt.tb
    assert get_blas_thread_counts() == {2}
    assert set(threading.enumerate()) <= existing_threads


def test_an_interrupt_during_submission_cancels_the_queued_slices(monkeypatch):
    futures, is_shutting_down = [], threading.Event()

    class InterruptedExecutor(ThreadPoolExecutor):
        def submit(self, *arguments):
            if len(futures) == 3:
                raise KeyboardInterrupt
            futures.append(super().submit(is_shutting_down.wait))
            return futures[-1]

        def shutdown(self, wait=True, *, cancel_futures=False):
            super().shutdown(wait=False, cancel_futures=cancel_futures)
            is_shutting_down.set()

    monkeypatch.setattr(litert, "ThreadPoolExecutor", InterruptedExecutor)
    monkeypatch.setattr(litert, "_PIXELS_PER_BATCH", 1)
    request = make_sample_request((4, 8, 8), (16, 16))
    with pytest.raises(KeyboardInterrupt):
        next(open_runtime("fast", threads=1).run_slices("full", request["slices"], request))
    assert [future.cancelled() for future in futures[1:]] == [True, True]


@pytest.mark.filterwarnings("error")
def test_an_almost_empty_plane_between_bright_ones_gives_no_overflow_warning():
    request = make_sample_request((5, 8, 8), (16, 16)) | {"noise": np.array(1e9, np.float32)}
    slices = request["slices"] * np.float32([1e9, 1e9, 1e-36, 1e9, 1e9])[:, None, None]
    spec = PartsSpec(
        multiple=1, most_factor=2, equalised=True, flips=False, rounds=4, faintest=0, tile_margin=0
    )
    parts = NumpyParts(spec, lambda _, x: {"prediction": x["image"]}, "stack", slices, request)
    assert parts.run_slice(2).mean() == pytest.approx(slices[2].mean(), rel=0.01, abs=0)


def upscale_on_two_threads():
    mrisr_tf.upscale(head((48, 48, 1)), threads=2)


def test_a_forked_child_does_not_wait_for_its_parents_threads():
    upscale_on_two_threads()
    child = multiprocessing.get_context("fork").Process(target=upscale_on_two_threads)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_views_meet_the_network_one_at_a_time_and_restore_together():
    def run_part(part, inputs):
        if part == "prepare":
            image = np.arange(4.0).reshape(4, 1, 1, 1) * np.ones((8, 8, 1))
            extra = {"gain": np.arange(4.0)[:, None], "grid": np.array([[8, 8]])}
            return {"image": image, "tiling": np.array([0, 1]), **extra}
        if part == "network":
            return {"prediction": inputs["image"] * inputs["gain"].item()}
        return {"slices": inputs["prediction"][:, 0, 0, 0] + inputs["grid"].sum()}

    result = tiled.run_in_parts(run_part, ["prediction", "grid"], {"slices": None})
    assert result["slices"].tolist() == [16, 17, 20, 25]


def test_a_blank_slice_is_skipped_for_what_the_model_would_give(fast_model):
    image = head((130, 130, 2)) * [0, 1]
    skipped, run = (
        mrisr_tf.upscale(image, factor=(2, 2, 1), model=m) for m in ("fast", fast_model)
    )
    np.testing.assert_array_equal(skipped[..., 0], run[..., 0])
    assert skipped[..., 1].any()
