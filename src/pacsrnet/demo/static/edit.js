// One photo's steps, with undo and redo. The tab holds both, through a reload too, and the server only has a copy.

import { SILENT, abilities, call, decoded, upload } from "./server.js";
import { deposit, discard, retrieve } from "./vault.js";

const STORED = "pacsrnet-edit";
const NOTHING = { steps: [], patch: null, outline: "", notices: [], command: "", brushed: false };
const same = (a, b) => a.length === b.length && a.every((step, index) => step === b[index]);
export const selects = (tool) => ["subject", "add", "subtract"].includes(tool);
const corrects = (step) => step.tool === "add" || step.tool === "subtract";
const segmented = (step) => selects(step.tool) && abilities.tools.includes("add");

export class Edit {
  steps = [];
  undone = [];
  strength = 1;
  shown = NOTHING; // The server's answer for `shown.steps`, which lags behind `steps` while it works.
  early = null; // The outline for a step that the server is still working on.
  unchanged = null; // The last step, if it changed nothing: with its notices, and its outline if it selected a subject.
  preparing = null;
  error = "";
  onchange = () => {};
  #file; // Null for the example, and undefined if the browser could not keep it through a reload.
  #ticket;
  #untried = new WeakMap(); // From each step whose effect is not known yet, to what could be redone before it.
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
    this.preparing = this.#prepare();
    this.sync();
  }

  async #prepare() {
    await this.#ask("prepare", "POST").catch((error) => (this.error = error.message));
    this.preparing = null;
    await this.#syncing;
    if (!this.#closed) this.sync();
  }

  // Goes on with what waited for the server.
  resume() {
    if (this.error === SILENT) this.error = "";
    this.sync();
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

  get behind() {
    return !same(this.shown.steps, this.steps);
  }

  // Whether the steps cannot be shown before the segmenter has read the photo.
  get waiting() {
    return Boolean(this.preparing) && this.steps.some(segmented);
  }

  get outline() {
    return this.steps.includes(this.early?.step) ? this.early.outline : (this.unchanged?.outline ?? this.shown.outline);
  }

  get correctable() {
    return Boolean(this.unchanged?.outline) || this.steps.some((step) => step.tool === "subject");
  }

  // A subject for which no shadow was found comes back as a step when its outline is corrected.
  add(step) {
    this.#untried.set(step, this.undone);
    const revived = corrects(step) && this.unchanged?.outline ? [this.unchanged.step] : [];
    this.#become([...this.steps, ...revived, step], []);
  }

  undo() {
    if (this.steps.length) this.#become(this.steps.slice(0, -1), [...this.undone, this.steps.at(-1)]);
  }

  redo() {
    if (this.undone.length) this.#become([...this.steps, this.undone.at(-1)], this.undone.slice(0, -1));
  }

  #become(steps, undone) {
    Object.assign(this, { steps, undone, error: "", unchanged: null });
    this.sync();
  }

  // Resolves when `shown` is the answer for the latest steps, or there is an `error`, or they are `waiting`.
  sync() {
    this.#syncing ??= this.#catchUp().finally(() => {
      this.#syncing = null;
      this.onchange();
    });
    this.onchange();
    return this.#syncing;
  }

  async #catchUp() {
    while (this.behind && !this.#closed) {
      const steps = this.#next();
      if (this.preparing && steps.some(segmented)) return;
      const step = steps.at(-1);
      try {
        const answer = await this.#answer(steps);
        if (!this.#untried.has(step)) this.shown = answer;
        else if (this.steps.includes(step)) this.#judge(step, answer);
      } catch (error) {
        if (!same(this.#next(), steps)) continue;
        this.error = error.message;
        // A new step that the server refuses is undone, so that Redo tries again. No failure costs any other step.
        if (!error.refused || !this.#untried.has(step)) return;
        [this.steps, this.undone] = [this.steps.filter((each) => each !== step), [...this.undone, step]];
      } finally {
        this.early = null;
      }
      this.onchange();
    }
  }

  // The steps to ask about. New ones are tried one at a time, each against the answer for those before it.
  #next() {
    const at = this.steps.findIndex((step) => this.#untried.has(step));
    if (at < 0) return this.steps;
    return this.steps.slice(0, same(this.steps.slice(0, at), this.shown.steps) ? at + 1 : at);
  }

  async #answer(steps) {
    const step = steps.at(-1);
    if (!step) return NOTHING;
    if (this.#untried.has(step) && segmented(step)) {
      this.early = { step, outline: await (await this.#ask("outline", "POST", { steps })).json() };
      this.onchange();
    }
    const answer = await (await this.#ask("result", "POST", { steps })).json();
    if (answer.patch) answer.patch.image = await decoded(answer.patch.url);
    return { ...answer, steps };
  }

  // A step that changes nothing is taken back, and what could be redone still can. Keep stays, as it guards its area.
  #judge(step, answer) {
    const [before, undone] = [this.shown, this.#untried.get(step)];
    this.#untried.delete(step);
    const samePicture = ["x", "y", "url"].every((name) => answer.patch?.[name] === before.patch?.[name]);
    const sameOutline = answer.outline === before.outline;
    const missed = answer.missed && !corrects(step);
    // A stroke that joins the last one and misses would also bring that one's shadow back.
    const nothing = samePicture ? missed || sameOutline : missed && step.tool === "brush";
    const selected = step.tool === "subject" && !sameOutline && answer.notices.at(-1)?.kind === "no_shadow";
    const notices = missed ? answer.notices : [{ kind: "no_change" }];
    this.unchanged = nothing ? { step, notices, outline: selected ? answer.outline : null } : null;
    if (!nothing || step.tool === "keep") return void (this.shown = answer);
    if (step === this.steps.at(-1) && !this.undone.length) this.undone = undone;
    this.steps = this.steps.filter((each) => each !== step);
  }

  async download(what) {
    this.error = "";
    if (this.waiting) await this.preparing;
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
