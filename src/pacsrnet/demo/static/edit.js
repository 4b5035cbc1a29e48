// One photo's steps, with undo and redo, kept in step with the server and, for a reload, in the tab's storage.

import { call, decoded, upload } from "./server.js";

const STORED = "pacsrnet-edit";
const NOTHING = { steps: [], patch: null, outline: "", notice: "", command: "", brushed: false };

export class Edit {
  steps = [];
  undone = [];
  strength = 1;
  shown = NOTHING; // The server's answer for `shown.steps`, which lags behind `steps` while it works.
  preparing = false;
  error = "";
  onchange = () => {};
  #file; // Null for the example, and undefined after a reload.
  #syncing = null;

  static stored() {
    return JSON.parse(sessionStorage.getItem(STORED));
  }

  static async open(file) {
    const edit = await new Edit().#load(await upload(file), file);
    const lost = Edit.stored();
    const same = lost?.lost && ["name", "width", "height"].every((key) => lost.photo[key] === edit.photo[key]);
    return same ? Object.assign(edit, lost.work) : edit;
  }

  static async reopen() {
    const stored = Edit.stored();
    try {
      return Object.assign(await new Edit().#load({ ...stored.photo, downloads: false }), stored.work);
    } catch (error) {
      sessionStorage.setItem(STORED, JSON.stringify({ ...stored, lost: true }));
      throw error.gone ? new Error(`The server no longer holds ${stored.photo.name}. Open it again to go on where you were.`) : error;
    }
  }

  async #load(photo, file) {
    [this.photo, this.#file] = [photo, file];
    this.#prepare();
    const url = URL.createObjectURL(await (await call(`photos/${photo.id}/original`)).blob());
    this.original = await decoded(url);
    return this;
  }

  async #prepare() {
    this.preparing = true;
    await call(`photos/${this.photo.id}/prepare`, "POST").catch((error) => (this.error = error.message));
    this.preparing = false;
    this.onchange();
  }

  close() {
    this.onchange = () => {};
    URL.revokeObjectURL(this.original.src);
    // A duplicated tab shares a restored photo, so only the tab that opened one may drop it.
    if (this.#file !== undefined) call(`photos/${this.photo.id}`, "DELETE").catch(() => {});
  }

  store() {
    const work = { steps: this.steps, undone: this.undone, strength: this.strength };
    sessionStorage.setItem(STORED, JSON.stringify({ photo: this.photo, work, lost: this.lost }));
  }

  get working() {
    return this.#syncing !== null;
  }

  add(step) {
    this.#become([...this.steps, step], []);
  }

  undo() {
    if (this.steps.length) this.#become(this.steps.slice(0, -1), [...this.undone, this.steps.at(-1)]);
  }

  redo() {
    if (this.undone.length) this.#become([...this.steps, this.undone.at(-1)], this.undone.slice(0, -1));
  }

  #become(steps, undone) {
    Object.assign(this, { steps, undone, error: "" });
    this.sync();
  }

  // Resolves when `shown` is the answer for the latest steps. Steps that fail are undone, so that Redo tries again.
  sync() {
    this.#syncing ??= this.#catchUp().finally(() => {
      this.#syncing = null;
      this.onchange();
    });
    this.onchange();
    return this.#syncing;
  }

  async #catchUp() {
    while (this.shown.steps !== this.steps) {
      const { steps } = this;
      try {
        const answer = steps.length ? await (await this.#ask("result", { steps })).json() : NOTHING;
        const patch = answer.patch && { x: answer.patch.x, y: answer.patch.y, image: await decoded(answer.patch.url) };
        this.shown = { ...answer, patch, steps };
        this.onchange();
      } catch (error) {
        const failed = this.steps.filter((step) => !this.shown.steps.includes(step)).reverse();
        this.undone = [...this.undone.filter((step) => !this.shown.steps.includes(step)), ...failed];
        Object.assign(this, { steps: this.shown.steps, error: error.message, lost: error.gone });
      }
    }
  }

  async download(what) {
    await this.sync();
    const response = await this.#ask("download", { steps: this.steps, strength: this.strength, what });
    return new File([await response.blob()], decodeURIComponent(response.headers.get("File-Name")));
  }

  // If the server has let the photo go, for other tabs' sake or by a restart, it is sent again.
  async #ask(route, body) {
    const send = () => call(`photos/${this.photo.id}/${route}`, "POST", JSON.stringify(body));
    return send().catch(async (error) => {
      if (!error.gone || this.#file === undefined) throw error;
      this.photo = await upload(this.#file).catch(() => Promise.reject(error)); // The file may have changed since.
      return send();
    });
  }
}
