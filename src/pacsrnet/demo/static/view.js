// Where the photo lies on the stage. Stage points are CSS pixels, and 100% is one photo pixel to each screen pixel.

const MARGIN = 12;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class View {
  width = 1;
  height = 1;
  scale = 1;
  x = 0;
  y = 0;
  fitted = true;

  constructor(stage, onchange) {
    Object.assign(this, { stage, onchange });
    new ResizeObserver(() => (this.fitted ? this.fit() : this.pan(0, 0))).observe(stage);
  }

  get centre() {
    return [this.stage.clientWidth / 2, this.stage.clientHeight / 2];
  }

  get #fitting() {
    const room = (side) => Math.max(1, side - 2 * MARGIN);
    return Math.min(room(this.stage.clientWidth) / this.width, room(this.stage.clientHeight) / this.height);
  }

  toPhoto([x, y]) {
    return [Math.floor((x - this.x) / this.scale), Math.floor((y - this.y) / this.scale)];
  }

  holds([x, y]) {
    return x >= 0 && y >= 0 && x < this.width && y < this.height;
  }

  nearest([x, y]) {
    return [clamp(x, 0, this.width - 1), clamp(y, 0, this.height - 1)];
  }

  fit({ width, height } = this) {
    Object.assign(this, { width, height });
    this.zoomTo(this.#fitting);
  }

  toggle(at) {
    this.zoomTo(this.fitted ? 1 / devicePixelRatio : this.#fitting, at);
  }

  zoomTo(scale, [x, y] = this.centre) {
    const next = clamp(scale, Math.min(this.#fitting, 1 / devicePixelRatio), Math.max(this.#fitting, 16));
    const growth = next / this.scale - 1;
    Object.assign(this, { scale: next, fitted: next === this.#fitting });
    this.pan((this.x - x) * growth, (this.y - y) * growth);
  }

  pan(dx, dy) {
    const placed = (start, length, room) =>
      length <= room - MARGIN ? (room - length) / 2 : clamp(start, room - length - 4 * MARGIN, 4 * MARGIN);
    this.x = placed(this.x + dx, this.width * this.scale, this.stage.clientWidth);
    this.y = placed(this.y + dy, this.height * this.scale, this.stage.clientHeight);
    this.onchange();
  }
}
