// One photo's steps, with undo and redo. The tab holds both, through a reload too, and the server only has a copy.

import { call, decoded, upload } from "./server.js";
import { deposit, discard, retrieve } from "./vault.js";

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
  #file; // Null for the example, and undefined if the browser could not keep it through a reload.
  #ticket;
  #inherited = [];
  #syncing = null;
  #closed = false;

  static stored() {
    return JSON.parse(sessionStorage.getItem(STORED));
  }

  static async open(chosen) {
    const edit = new Edit();
    edit.#file = chosen && new File([await chosen.arrayBuffer()], chosen.name); // The one on disk may change or go.
    edit.photo = await upload(edit.#file);
    await edit.#load();
    edit.#ticket = chosen && (await deposit(edit.#file).catch(() => {}));
    return edit;
  }

  static async reopen() {
    const [edit, { photo, ticket }] = [new Edit(), Edit.stored()];
    [edit.photo, edit.#ticket] = [{ ...photo, downloads: false }, ticket];
    edit.#file = ticket && (await retrieve(ticket).catch(() => {}));
    await edit.#load();
    return edit;
  }

  async #load() {
    this.original = await decoded(URL.createObjectURL(await (await this.#ask("original", "GET")).blob()));
  }

  // Makes this the tab's photo. The tab's steps stay if it has the same pixels.
  start() {
    const before = Edit.stored();
    if (before?.photo.digest === this.photo.digest) Object.assign(this, before.work);
    if (before?.ticket && before.ticket.place !== this.#ticket?.place) discard(before.ticket);
    this.#inherited = this.steps;
    this.#prepare();
    this.sync();
  }

  async #prepare() {
    this.preparing = true;
    await this.#ask("prepare", "POST").catch((error) => (this.error = error.message));
    this.preparing = false;
    this.onchange();
  }

  close() {
    this.onchange = () => {};
    this.#closed = true;
    URL.revokeObjectURL(this.original.src);
    if (this.#ticket && this.#ticket.place !== Edit.stored()?.ticket?.place) discard(this.#ticket);
    call(`photos/${this.photo.id}`, "DELETE").catch(() => {});
  }

  store() {
    const work = { steps: this.steps, undone: this.undone, strength: this.strength };
    sessionStorage.setItem(STORED, JSON.stringify({ photo: this.photo, ticket: this.#ticket, work }));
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

  // Resolves when `shown` is the answer for the latest steps, or there is an `error`.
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
        const answer = steps.length ? await (await this.#ask("result", "POST", { steps })).json() : NOTHING;
        const patch = answer.patch && { x: answer.patch.x, y: answer.patch.y, image: await decoded(answer.patch.url) };
        this.shown = { ...answer, patch, steps };
        this.onchange();
      } catch (error) {
        if (this.steps !== steps) continue;
        this.error = error.message;
        // A new step that the server refuses is undone, so that Redo tries again. No failure costs any other step.
        if (!error.refused || [...this.#inherited, ...this.shown.steps].includes(steps.at(-1))) return;
        this.undone = [...this.undone, steps.at(-1)];
        this.steps = steps.at(-2) === this.shown.steps.at(-1) ? this.shown.steps : steps.slice(0, -1);
      }
    }
  }

  async download(what) {
    this.error = "";
    await this.sync();
    const response = await this.#ask("download", "POST", { steps: this.steps, strength: this.strength, what });
    return new File([await response.blob()], decodeURIComponent(response.headers.get("File-Name")));
  }

  // If the server has let the photo go, for other tabs' sake or by a restart, it is sent again.
  async #ask(route, method, body) {
    const send = () => call(`photos/${this.photo.id}/${route}`, method, JSON.stringify(body));
    return send().catch(async (error) => {
      if (!error.gone || this.#closed) throw error;
      if (this.#file === undefined) throw new Error(`The server no longer holds ${this.photo.name}. Open it again, and your steps return.`);
      this.photo = await upload(this.#file);
      return send();
    });
  }
}
