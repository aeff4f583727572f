import io
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import mrisr_tf
from tests.jobs.study.scans import write_scan
from tests.phantoms import head
from tests.report.reports import read_pictures, write_report

MARKUP = '<img src=x onerror=alert(1)> #1 50% & "more"'
_CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1200,1000",
]


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("Chromium and its driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in _CHROMIUM_FLAGS + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    voxels = head((24, 28, 8))
    voxels[16:20, 16:20] = 1200  # On the patient's right, anteriorly.
    return write_report(tmp_path_factory.mktemp("report"), voxels, factor=(2, 4, 2))


def select_all(browser, selector):
    return browser.find_elements(By.CSS_SELECTOR, selector)


def get_frames(browser):
    return select_all(browser, ".slice:not([hidden]) .frame")


def get_slice_index(browser):
    script = "return [...document.querySelectorAll('.slice')].map(slice => slice.offsetHeight)"
    (index,) = np.flatnonzero(browser.execute_script(script))
    return index


def capture_frame(frame):
    return np.array(Image.open(io.BytesIO(frame.screenshot_as_png)).convert("L"), float)


def test_the_patients_right_is_drawn_beside_the_mark_for_it(browser, page):
    browser.get(page.as_uri())
    frame = get_frames(browser)[1]
    marks = {mark.text: mark.rect for mark in select_all(frame, ".mark")}
    assert marks["R"]["x"] < marks["A"]["x"] < marks["L"]["x"]
    assert marks["A"]["y"] < marks["R"]["y"] < marks["P"]["y"]
    seen = capture_frame(frame)
    assert all(np.median(np.argwhere(seen > 245), 0) < 0.4 * np.array(seen.shape))
    image = select_all(frame, ".after img")[0].rect
    assert image["width"] / image["height"] == pytest.approx(24 * 1.5 / (28 * 2), abs=0.01)
    assert select_all(frame, ".scale")[0].rect["width"] == pytest.approx(
        image["width"] / 3.6, abs=1
    )

    box, spectrum = (select_all(browser, name)[0].rect for name in (".band", ".spectrum"))
    fractions = [box[side] / spectrum[side] for side in ("width", "height")]
    assert fractions == pytest.approx([1 / 2, 1 / 4], abs=0.01)
    assert browser.execute_script("return [...document.images].every(i => i.naturalWidth)")
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def test_keys_the_wheel_and_buttons_step_through_the_slices(browser, page):
    browser.get(page.as_uri())
    assert get_slice_index(browser) == 2
    browser.find_element(By.NAME, "slice").send_keys(Keys.LEFT)
    assert get_slice_index(browser) == 1
    origin = ScrollOrigin.from_element(get_frames(browser)[0])
    ActionChains(browser).scroll_from_origin(origin, 0, 100).perform()
    WebDriverWait(browser, timeout=10).until(lambda _: get_slice_index(browser) == 2)
    select_all(browser, "button")[2].click()
    assert get_slice_index(browser) == 10
    assert [item.is_displayed() for item in select_all(browser, ".spectra")] == [False, False, True]
    assert browser.get_log("browser") == []


def test_zoom_and_pan_move_both_pictures_together(browser, page):
    def get_image_boxes():
        script = """return [...arguments].map(frame => {
            const outer = frame.getBoundingClientRect();
            const inner = frame.querySelector("img").getBoundingClientRect();
            return [inner.x - outer.x, inner.y - outer.y, inner.width];
        })"""
        return np.array(browser.execute_script(script, *get_frames(browser)))

    browser.get(page.as_uri())
    initial = get_image_boxes()
    ActionChains(browser, duration=0).double_click(get_frames(browser)[0]).perform()
    zoomed = get_image_boxes()
    np.testing.assert_allclose(zoomed[:, 2], 3 * initial[:, 2], atol=1)
    actions = ActionChains(browser, duration=0)
    actions.drag_and_drop_by_offset(get_frames(browser)[1], 40, -30).perform()
    browser.find_element(By.NAME, "slice").send_keys(Keys.LEFT)
    np.testing.assert_allclose(get_image_boxes() - zoomed, [[40, -30, 0]] * 2, atol=1)
    browser.find_element(By.NAME, "zoom").send_keys(Keys.HOME)
    np.testing.assert_allclose(get_image_boxes(), initial, atol=1)


def test_the_second_picture_shows_the_result_the_split_or_the_difference(browser, page):
    browser.get(page.as_uri())
    input_frame, frame = get_frames(browser)
    before, after = capture_frame(input_frame), capture_frame(frame)
    select_all(browser, "[value=split]")[0].click()
    offset = frame.rect["width"] // 8
    ActionChains(browser, duration=0).move_to_element_with_offset(
        frame, offset, 0
    ).click().perform()
    split, divider = capture_frame(frame), before.shape[1] * 5 // 8
    for columns, shown, other in [
        (np.s_[: divider - 5], before, after),
        (np.s_[divider + 5 :], after, before),
    ]:
        errors = [np.abs(split - picture)[:, columns].mean() for picture in (shown, other)]
        assert errors[0] < errors[1] / 2

    select_all(browser, "[value=difference]")[0].click()
    seen = Image.open(io.BytesIO(select_all(frame, ".difference img")[0].screenshot_as_png))
    expected = read_pictures(page, "difference")[2]
    seen = np.array(seen.convert("L").resize(expected.shape[::-1], Image.Resampling.BOX))
    assert np.corrcoef(seen[8:-8, 4:-4].ravel(), expected[8:-8, 4:-4].ravel())[0, 1] > 0.9


def test_the_index_links_to_each_page_and_names_stay_text(browser, tmp_path):
    write_scan(tmp_path / "in" / f"{MARKUP}.nii")
    write_scan(tmp_path / "in" / "scout.nii")
    (tmp_path / "in" / "<b>empty.nii").touch()
    mrisr_tf.upscale_study(tmp_path / "in", tmp_path / "out", report=tmp_path / "index.html")
    browser.get((tmp_path / "index.html").as_uri())
    rows = [row.text for row in browser.find_elements(By.CSS_SELECTOR, "tbody tr")]
    starts = ("<b>empty.nii failed", f"{MARKUP}.nii upscaled", "scout.nii skipped a localiser")
    assert all(row.startswith(start) for row, start in zip(rows, starts, strict=True))
    browser.find_element(By.TAG_NAME, "a").click()
    assert browser.find_element(By.TAG_NAME, "h1").text == f"{MARKUP}.nii"
    assert browser.get_log("browser") == []
