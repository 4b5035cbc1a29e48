// Mouse, touch and keys on the stage, as moves of the view and as steps.

const TAP = 8; // A stroke that stays within this many CSS pixels is a click.
const DOUBLE = 500; // A second click on the same spot within this many milliseconds is no new step.
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
export const paints = (tool) => tool === "brush" || tool === "keep";

export class Gestures {
  cursor = null; // On the stage.
  byKeys = false;
  #stroke = null;
  #pointers = new Map();
  #lastTap = null;

  // `settings(click)` gives the tool, null while none may be used, and the brush's size in CSS pixels.
  constructor(stage, view, { settings, onstep, onchange }) {
    Object.assign(this, { view, settings, onstep, onchange });
    const at = (event) => {
      const box = stage.getBoundingClientRect();
      return [event.clientX - box.left, event.clientY - box.top];
    };
    const on = (type, handle) =>
      stage.addEventListener(type, (event) => (handle(event), onchange()), { passive: false });

    on("pointerdown", (event) => {
      stage.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, at(event));
      this.cancel();
      if (this.#pointers.size === 1 && event.button === 0) this.#begin(at(event), event);
    });
    on("pointermove", (event) => {
      [this.cursor, this.byKeys] = [event.pointerType === "touch" ? null : at(event), false];
      if (!this.#pointers.has(event.pointerId)) return;
      if (this.#stroke) this.#extend(at(event));
      else this.#drag(event.pointerId, at(event));
      this.#pointers.set(event.pointerId, at(event));
    });
    on("pointerup", (event) => this.#pointers.delete(event.pointerId) && this.#end(event.timeStamp));
    on("pointercancel", (event) => (this.#pointers.delete(event.pointerId), this.cancel()));
    on("pointerleave", () => (this.cursor = null));
    on("contextmenu", (event) => event.preventDefault());
    on("wheel", (event) => {
      event.preventDefault();
      const speed = event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002; // A trackpad's pinch comes with Ctrl.
      view.zoomTo(view.scale * Math.exp(-event.deltaY * speed), at(event));
    });
    on("keydown", (event) => this.#key(event));
    on("keyup", (event) => event.key === "Enter" && this.#end(event.timeStamp));
    on("focus", () => stage.matches(":focus-visible") && this.#point(this.cursor ?? view.centre));
    on("blur", () => (this.byKeys &&= (this.cancel(), false)));
  }

  cancel() {
    this.#stroke = null;
  }

  // The stroke so far, as the step that it would become.
  get step() {
    if (!this.#stroke) return null;
    const { tool, radius, points, reach } = this.#stroke;
    if (paints(tool)) return { tool, radius, points };
    const inside = points.filter((point) => this.view.holds(point));
    if (reach <= TAP) return { tool, points: inside.slice(0, 1) };
    if (tool !== "subject") return { tool, points: inside.slice(inside.length >> 1).slice(0, 1) };
    const stride = Math.ceil(inside.length / 12);
    return { tool, points: inside.filter((_, index) => index % stride === 0 || index === inside.length - 1) };
  }

  #begin(at, click) {
    const { tool, size } = this.settings(click);
    if (!tool || tool === "move") return;
    const radius = Math.max(0.5, Math.round(size / 2 / this.view.scale));
    this.#stroke = { tool, radius, points: [this.view.toPhoto(at)], start: at, last: at, reach: 0 };
  }

  #extend(at) {
    const stroke = this.#stroke;
    if (distance(at, stroke.last) < 2) return;
    stroke.points.push(this.view.toPhoto(at));
    Object.assign(stroke, { last: at, reach: Math.max(stroke.reach, distance(at, stroke.start)) });
  }

  #end(time) {
    const [stroke, step] = [this.#stroke, this.step];
    this.cancel();
    const touches = (point) => distance(point, this.view.nearest(point)) <= (step.radius ?? 0) / 2;
    if (!step?.points.some(touches)) return;
    const [last, tap] = [this.#lastTap, stroke.reach <= TAP];
    this.#lastTap = tap ? { ...stroke, time } : null;
    const again = tap && last?.tool === stroke.tool && time - last.time < DOUBLE && distance(last.start, stroke.start) <= 2 * TAP;
    if (!again) this.onstep(step);
  }

  // One pointer pans. Two also zoom, about the one that stayed.
  #drag(id, to) {
    const from = this.#pointers.get(id);
    const other = [...this.#pointers].find(([key]) => key !== id)?.[1];
    if (!other) return this.view.pan(to[0] - from[0], to[1] - from[1]);
    const middle = [(from[0] + other[0]) / 2, (from[1] + other[1]) / 2];
    this.view.zoomTo((this.view.scale * (distance(to, other) || 1)) / (distance(from, other) || 1), middle);
    this.view.pan((to[0] - from[0]) / 2, (to[1] - from[1]) / 2);
  }

  #point(at) {
    [this.cursor, this.byKeys] = [at, true];
  }

  #key(event) {
    const [x, y] = this.cursor ?? this.view.centre;
    if (event.key === "Escape") this.cancel();
    if (event.key === "Enter" && !event.repeat) this.#begin([x, y]);
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    const [dx, dy] = ARROWS[event.key].map((sign) => sign * (event.shiftKey ? 1 : 12));
    const [width, height] = this.view.centre.map((half) => 2 * half);
    const leaves = x + dx < 0 || y + dy < 0 || x + dx > width || y + dy > height;
    if (leaves || this.settings().tool === "move") return this.view.pan(-3 * dx, -3 * dy);
    this.#point([x + dx, y + dy]);
    if (this.#stroke) this.#extend(this.cursor);
  }
}
