// What the page says: how to use each tool, and the server's notices in the tools' names.

import { abilities } from "./server.js";

const CLICK = matchMedia("(pointer: coarse)").matches ? "Tap" : "Click";
const MARK = abilities.tools.includes("shadow") ? "Shadow or Brush" : "Brush";
const CORRECT = abilities.tools.includes("add") ? "Correct the outline with Add or Subtract" : "Undo and drag along the subject";

export const HINTS = {
  subject: `${CLICK} a subject, or drag along it, and its shadow goes.`,
  add: `${CLICK} a part that the last subject's outline left out.`,
  subtract: `${CLICK} a part that does not belong in the last subject's outline.`,
  shadow: `${CLICK} a shadow, or what is left of one.`,
  brush: "Brush over a shadow. It need not be exact.",
  keep: "Brush over anything that should stay as it was.",
  move: "Drag to move the photo. Scroll or pinch to zoom.",
};

const byTool = (subject, others) => ({ subject, add: subject, subtract: subject, ...others });
const NO_SHADOW = {
  shadow: "No shadow was found there. If you see one, go over it with Brush.",
  brush: "No shadow was found there. Brush over all of it, and a little lit ground.",
  all: "No shadow was found. If you see one, go over it with Brush.",
};

// By the notice's kind: one sentence, or one for each tool.
const NOTICES = {
  no_shadow: byTool(`No shadow was found for this subject. ${CORRECT}, or use ${MARK} on its shadow.`, NO_SHADOW),
  no_lit_ground: "Nothing changed, as that leaves no lit ground to go by. Use Brush on a smaller area.",
  on_background: `That seems to be ground, sky or a wall. ${CLICK} a subject, or use ${MARK} on a shadow.`,
  on_shadow: `That seems to be a shadow. ${CLICK} what casts it, or use ${MARK} on it.`,
  no_change: {
    subject: `Nothing changed. If some of this subject's shadow is left, use ${MARK} on it.`,
    add: `Nothing was added. ${CLICK} a part just outside the last subject's outline.`,
    subtract: `Nothing was subtracted. ${CLICK} a part inside the last subject's outline.`,
    shadow: "Nothing changed there. If you see a shadow, go over it with Brush.",
    brush: "Nothing changed there. Brush over all of the shadow, and a little lit ground.",
    keep: "That is still as it was. Keep guards it from every tool but Brush.",
    all: "Nothing changed. If you see a shadow, go over it with Brush.",
  },
  doubtful: byTool(`This result is doubtful. ${CORRECT}, or use ${MARK} on what is left.`, {
    shadow: "This result is doubtful. Use Brush on what is left, and Keep on what should not have changed.",
    brush: "This result is doubtful. Use Brush on what is left, and Keep on what should not have changed.",
    all: `This result is doubtful. Use ${MARK} on what is left, and Keep on what should not have changed.`,
  }),
  not_segmented: "No clear subject was found there, so the outline is a rough guess. If it is wrong, Undo and drag along the subject.",
};

// What to say about a step, and the place in the photo, if there is one. A step's last notice is its outcome.
export function worded({ tool, points }, notices) {
  if (!notices.length) return null;
  const { kind, place, text } = notices.at(-1);
  const words = NOTICES[kind];
  return { text: (typeof words === "string" ? words : words?.[tool]) ?? text, place: place ?? points?.[points.length >> 1] };
}
