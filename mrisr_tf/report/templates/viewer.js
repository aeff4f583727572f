const viewer = document.getElementById("viewer");
const form = viewer.querySelector("form");
const controls = form.elements;
const slices = [...viewer.querySelectorAll(".slice")];
const DOUBLE_CLICK_ZOOM = 3;
// The least wheel movement in pixels for one slice, since a touchpad sends many small events.
const WHEEL_STEP = 40;
const state = { panX: 0, panY: 0, split: 0.5, wheel: 0, pointer: null };

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function updateViewer() {
  const zoom = controls.zoom.valueAsNumber, index = controls.slice.valueAsNumber;
  const maxPan = (1 - 1 / zoom) / 2;
  state.panX = clamp(state.panX, -maxPan, maxPan);
  state.panY = clamp(state.panY, -maxPan, maxPan);
  viewer.dataset.mode = controls.mode.value;
  viewer.style.setProperty("--zoom", zoom);
  viewer.style.setProperty("--pan-x", state.panX);
  viewer.style.setProperty("--pan-y", state.panY);
  viewer.style.setProperty("--brightness", controls.brightness.value);
  viewer.style.setProperty("--split", `${100 * clamp(state.split, 0, 1)}%`);
  slices.forEach((slice, other) => { slice.hidden = other !== index; });
  for (const spectra of document.querySelectorAll(".spectra")) {
    spectra.hidden = spectra.dataset.plane !== slices[index].dataset.plane;
  }
}

function stepSlice(event) {
  const index = controls.slice.valueAsNumber + Math.sign(event.deltaY);
  // Past either end the page scrolls, and with Ctrl the browser zooms.
  if (event.ctrlKey || !event.deltaY || !slices[index]) return;
  event.preventDefault();
  state.wheel += event.deltaMode === event.DOM_DELTA_PIXEL ? Math.abs(event.deltaY) : WHEEL_STEP;
  if (state.wheel < WHEEL_STEP) return;
  state.wheel = 0;
  controls.slice.value = index;
  updateViewer();
}

function toggleZoom(event) {
  const image = event.currentTarget.querySelector("img").getBoundingClientRect();
  state.panX = 0.5 - (event.clientX - image.left) / image.width;
  state.panY = 0.5 - (event.clientY - image.top) / image.height;
  controls.zoom.value = controls.zoom.valueAsNumber > 1 ? 1 : DOUBLE_CLICK_ZOOM;
  updateViewer();
}

function dragPicture(event) {
  const frame = event.currentTarget, previous = state.pointer ?? event;
  state.pointer = event.type === "pointerdown" || event.buttons ? event : null;
  if (!state.pointer) return;
  if (controls.mode.value === "split" && frame.querySelector(".split")) {
    state.split = (event.clientX - frame.getBoundingClientRect().left) / frame.clientWidth;
  } else if (event.type === "pointermove") {
    const image = frame.querySelector("img").getBoundingClientRect();
    state.panX += (event.clientX - previous.clientX) / image.width;
    state.panY += (event.clientY - previous.clientY) / image.height;
  }
  updateViewer();
}

for (const slice of slices) {
  // A copy, so that the file holds the input's picture once.
  const split = slice.querySelector(".before").cloneNode(true);
  split.className = "layer split";
  slice.querySelector(".after").after(split);
  for (const frame of slice.querySelectorAll(".frame")) {
    frame.addEventListener("wheel", stepSlice, { passive: false });
    frame.ondblclick = toggleZoom;
    frame.onpointerdown = frame.onpointermove = dragPicture;
  }
}
for (const button of form.querySelectorAll("button")) {
  const inPlane = slices.filter(slice => slice.dataset.plane === button.value);
  button.onclick = () => {
    controls.slice.value = slices.indexOf(inPlane[Math.floor(inPlane.length / 2)]);
    updateViewer();
  };
}
form.oninput = updateViewer;
