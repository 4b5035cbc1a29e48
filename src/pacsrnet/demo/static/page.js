// The controls, and drawing the page from its state.

import { Edit, selects } from "./edit.js";
import { Gestures, paints } from "./gestures.js";
import { HINTS, worded } from "./notices.js";
import { SILENT, abilities, server } from "./server.js";
import { View } from "./view.js";

const $ = (id) => document.getElementById(id);
const each = (selector) => [...document.querySelectorAll(selector)];
const firstTool = abilities.tools.find((name) => name in HINTS);

let edit = null;
let tool = firstTool;
let opening = null; // The photo on its way. Nothing can be done to the old one meanwhile.
let [saving, spaceHeld, failure] = [0, false, ""];

const view = new View($("stage"), drawStage);
const gestures = new Gestures($("stage"), view, {
  settings: (click) => ({ tool: edit && !opening && !$("downloads").matches(":popover-open") ? using(click) : null, size: $("size").valueAsNumber }),
  onstep: (step) => act(() => edit.add(step)),
  onchange: drawStage,
});

function using(click) {
  if (spaceHeld) return "move";
  if (selects(tool) && correctable() && (click?.shiftKey || click?.altKey)) return click.altKey ? "subtract" : "add";
  return tool;
}

function correctable() {
  return abilities.tools.includes("add") && Boolean(edit?.correctable);
}

function notice() {
  if (!edit || edit.behind || opening) return null;
  const { step, notices } = edit.unchanged ?? { step: edit.steps.at(-1), notices: edit.shown.notices };
  return step && worded(step, notices);
}

function act(change) {
  if (!edit || opening) return;
  failure = "";
  change();
  draw();
}

async function open(name, load) {
  const mine = (opening = { name });
  failure = "";
  gestures.cancel();
  draw();
  try {
    const opened = await load();
    if (opening !== mine || !mayReplace(opened.photo)) return opened.close();
    edit?.close();
    opened.start();
    [edit, tool] = [Object.assign(opened, { onchange: draw }), firstTool];
    $("original").replaceWith(Object.assign(edit.original, { id: "original" }));
    view.fit(edit.photo);
    $("stage").focus({ focusVisible: false });
  } catch (error) {
    if (opening === mine) failure = error.message;
  } finally {
    if (opening === mine) opening = null;
    draw();
  }
}

function mayReplace(next) {
  const { photo, work } = Edit.stored() ?? {};
  if (!work?.steps.length || photo.digest === next.digest) return true;
  const steps = work.steps.length === 1 ? "step" : `${work.steps.length} steps`;
  return confirm(`Discard your ${steps} on ${photo.name}, and open ${next.name === photo.name ? "another picture of that name" : next.name}?`);
}

function openFile(file) {
  if (!file) return;
  open(file.name, async () => {
    if (file.size > abilities.mostBytes) throw new Error(`${file.name} is over the limit of ${abilities.mostBytes / 1e6} MB.`);
    return Edit.open(file);
  });
}

async function download(what) {
  if (!edit?.steps.length || opening) return;
  $("downloads").hidePopover();
  act(() => saving++);
  try {
    const file = await edit.download(what);
    const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: file.name });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  } catch (error) {
    failure = error.message;
  }
  saving--;
  draw();
}

function status() {
  if (opening) return ["working", `Opening ${opening.name}…`];
  if (failure || edit?.error) return ["error", failure || edit.error];
  if (!edit) return ["", ""];
  const fetching = edit.preparing && edit.photo.downloads && "Downloading the segmenter (about 150 MB, once)";
  if (edit.waiting) return ["working", `${fetching || "Reading the photo"}…`];
  if (edit.working) return ["working", "Working…"];
  if (saving) return ["working", "Saving…"];
  if (notice()) return ["notice", notice().text];
  if (fetching) return ["working", `${fetching}. Only Subject waits for it.`];
  return [edit.preparing ? "working" : "", HINTS[tool]];
}

function draw() {
  if (selects(tool) && !correctable()) tool = "subject";
  const [kind, text] = status();
  const [ready, edited] = [Boolean(edit) && !opening, Boolean(edit?.steps.length) && !opening];
  Object.assign(document.body.dataset, { state: opening ? "opening" : edit ? "editing" : "empty", using: using() });
  document.querySelector("main").ariaBusy = kind === "working";
  $("status").className = kind;
  if ($("status").textContent !== text) $("status").textContent = text;
  for (const id of ["undo", "download", "more", "show-command", "compare"]) $(id).disabled = !edited;
  $("outlined").disabled = !edited && !notice();
  $("redo").disabled = !ready || !edit.undone.length;
  $("strength").disabled = $("all").disabled = !ready;
  $("size").disabled = !paints(tool);
  $("sizing").hidden = selects(tool) && abilities.tools.includes("add");
  $("selection").hidden = !$("sizing").hidden;
  $("add").disabled = $("subtract").disabled = !correctable();
  for (const button of each("[data-tool]")) button.ariaPressed = button.dataset.tool === tool;
  $("subject").ariaPressed = selects(tool);
  if (!edit) return;

  const { photo, shown, strength, behind } = edit;
  edit.store();
  $("name").textContent = `${photo.name} · ${photo.width} × ${photo.height}`;
  $("strength").value = strength;
  $("strength-shown").textContent = $("strength").ariaValueText = `${Math.round(strength * 100)}%`;
  if (shown.patch) {
    if (shown.patch.image !== $("patch")) $("patch").replaceWith(Object.assign(shown.patch.image, { id: "patch" }));
    Object.assign($("patch").style, { left: `${shown.patch.x}px`, top: `${shown.patch.y}px`, opacity: strength });
  }
  $("patch").hidden = !shown.patch;
  $("outline").setAttribute("d", edit.outline);
  $("marks").replaceChildren(...edit.steps.filter((step) => step.points && !shown.steps.includes(step)).map(mark));
  $("command").textContent = behind ? "…" : shown.command + (strength < 1 ? ` --strength ${strength}` : "");
  $("copy").disabled = behind;
  $("brushes").hidden = $("unpack").hidden = !shown.brushed;
  drawStage();
}

function drawStage() {
  const { x, y, scale, width, height } = view;
  const transform = `matrix(${scale}, 0, 0, ${scale}, ${x}, ${y})`;
  Object.assign($("photo").style, { transform, width: `${width}px`, height: `${height}px`, display: edit ? "" : "none" });
  $("photo").classList.toggle("close", scale * devicePixelRatio >= 1 && !view.fitted);
  $("drawing").setAttribute("transform", `${transform} translate(0.5, 0.5)`);
  $("zoom").textContent = `${Math.round(scale * devicePixelRatio * 100)}%`;
  $("size-shown").textContent = $("size").ariaValueText = `${Math.round($("size").value / scale)} px`;
  $("stroke").replaceChildren(...(gestures.step?.points.length ? [mark(gestures.step)] : []));
  const place = notice()?.place;
  $("pin").style.display = place ? "" : "none";
  if (place) $("pin").setAttribute("transform", `translate(${x + (place[0] + 0.5) * scale}, ${y + (place[1] + 0.5) * scale})`);
  const [cx, cy] = gestures.cursor ?? [0, 0];
  const r = !gestures.cursor ? 0 : paints(using()) ? $("size").value / 2 : gestures.byKeys ? 6 : 0;
  for (const [name, value] of Object.entries({ cx, cy, r })) $("cursor").setAttribute(name, value);
}

function mark({ tool, points, radius }) {
  const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
  path.setAttribute("d", `M${points[0]} L${points.join(" ")}`);
  path.setAttribute("class", `mark ${tool}`);
  if (radius) path.setAttribute("stroke-width", 2 * radius);
  return path;
}

const compare = (held) => document.body.classList.toggle("comparing", held);
const resize = (change) => (($("size").valueAsNumber += change), drawStage());
const clicks = {
  open: () => $("file").click(),
  choose: () => $("file").click(),
  example: () => open("the example", () => Edit.open(null)),
  undo: () => act(() => edit.undo()),
  redo: () => act(() => edit.redo()),
  all: () => act(() => edit.steps.at(-1)?.tool === "all" || edit.add({ tool: "all" })),
  outlined: () => ($("outlined").ariaPressed = $("outlined").ariaPressed === "false"),
  zoom: () => view.toggle(gestures.cursor ?? undefined),
  "zoom-in": () => view.zoomTo(view.scale * 1.5, gestures.cursor ?? undefined),
  "zoom-out": () => view.zoomTo(view.scale / 1.5, gestures.cursor ?? undefined),
  "show-command": () => (($("copy").textContent = "Copy"), $("command-box").showModal()),
  copy: () => navigator.clipboard.writeText($("command").textContent).then(() => ($("copy").textContent = "Copied")),
};
for (const [id, handle] of Object.entries(clicks)) $(id).onclick = handle;
for (const button of each("[data-download]")) button.onclick = () => download(button.dataset.download);
for (const button of each("[data-tool]")) button.onclick = () => act(() => (tool = button.dataset.tool));
for (const button of each("#tools button")) button.hidden = ![...abilities.tools, "move"].includes(button.dataset.tool ?? "all");
$("file").accept = abilities.reads.join();
$("file").onchange = () => (openFile($("file").files[0]), ($("file").value = ""));
$("strength").oninput = () => act(() => (edit.strength = $("strength").valueAsNumber));
$("size").oninput = drawStage;
$("compare").onpointerdown = (event) => ($("compare").setPointerCapture(event.pointerId), compare(true));
$("compare").onlostpointercapture = $("compare").onkeyup = () => compare(false);
$("compare").onkeydown = (event) => void compare([" ", "Enter"].includes(event.key));
$("compare").oncontextmenu = (event) => event.preventDefault();

const dropping = (event, over) => (event.preventDefault(), document.body.classList.toggle("dropping", over));
addEventListener("dragover", (event) => dropping(event, true));
addEventListener("dragleave", (event) => dropping(event, false));
addEventListener("drop", (event) => (dropping(event, false), openFile(event.dataTransfer.files[0])));
addEventListener("paste", (event) => openFile(event.clipboardData.files[0]));

const press = (button) => () => button.hidden || button.click();
const keys = {
  ...Object.fromEntries(each("#tools button").map((button, index) => [index < 5 ? index + 1 : "h", press(button)])),
  a: press($("add")),
  s: press($("subtract")),
  "ctrl+z": clicks.undo,
  "ctrl+shift+z": clicks.redo,
  "ctrl+y": clicks.redo,
  "ctrl+o": clicks.open,
  "ctrl+s": () => download("picture"),
  "+": clicks["zoom-in"],
  "=": clicks["zoom-in"],
  "-": clicks["zoom-out"],
  0: () => view.fit(),
  z: clicks.zoom,
  o: clicks.outlined,
  c: () => compare(true),
  "[": () => resize(-6),
  "]": () => resize(6),
  " ": () => ((spaceHeld = true), draw()),
};
addEventListener("keydown", (event) => {
  const held = event.ctrlKey || event.metaKey ? (event.shiftKey ? "ctrl+shift+" : "ctrl+") : "";
  const handle = keys[held + event.key.toLowerCase()];
  const pressesButton = event.key === " " && event.target.matches("button") && !gestures.cursor;
  if (!handle || pressesButton || $("command-box").open) return;
  event.preventDefault();
  handle();
});
const release = () => ((spaceHeld = false), compare(false), draw());
addEventListener("keyup", (event) => [" ", "c", "C"].includes(event.key) && release());
addEventListener("blur", release);

server.addEventListener("back", () => {
  if (failure === SILENT) failure = "";
  edit?.resume();
  draw();
});

const crashed = (reason) => Object.assign($("status"), { className: "error", textContent: `The editor failed: ${reason}` });
addEventListener("error", (event) => crashed(event.message));
addEventListener("unhandledrejection", (event) => crashed(event.reason));

if (Edit.stored()) open(Edit.stored().photo.name, Edit.reopen);
else draw();
$("unstarted").remove();
