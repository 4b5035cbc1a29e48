// Gradio runs this once, with `element` and `trigger`. It reports a click or a drag on the photo as a list of
// points, each a share of the photo's width and height, and draws the stroke until the answer arrives.
let points = null;

const extend = (event) => {
  const box = element.querySelector("img").getBoundingClientRect();
  const point = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  const last = points.at(-1);
  if (!last || Math.hypot(point[0] - last[0], point[1] - last[1]) > 0.01) points.push(point);
  element.querySelector("polyline").setAttribute("points", [points[0], ...points].join(" "));
};

element.addEventListener("pointerdown", (event) => {
  if (event.target.tagName !== "IMG" || event.button !== 0) return;
  event.preventDefault();
  event.target.setPointerCapture(event.pointerId);
  points = [];
  extend(event);
});
element.addEventListener("pointermove", (event) => points && extend(event));
element.addEventListener("pointercancel", () => (points = null));
element.addEventListener("pointerup", () => {
  if (points) trigger("select", { points });
  points = null;
});
