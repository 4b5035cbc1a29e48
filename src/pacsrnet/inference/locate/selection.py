"""From a dot or a line to all of its subject. The segmenter also offers a wheel or a shirt, and the network chooses."""

from typing import NamedTuple

import cv2
import numpy as np

from pacsrnet.inference.locate.extent import firmness
from pacsrnet.inference.locate.locator import Locator, Look
from pacsrnet.inference.locate.segmenter import Ask, Outline
from pacsrnet.inference.result import NoticeKind
from pacsrnet.pictures.regions import distance_to, is_background
from pacsrnet.prompts.kinds import Add, AllShadows, Stroke

_SURE = 0.85
"""An answer this stable, whose shadow is this firm, needs no second opinion."""
_FLAT = 5
"""A paving slab has one colour, and its neighbours have it too, within this distance in Lab."""


class Selection(NamedTuple):
    outline: Outline | None = None
    first: Look | None = None
    """The network's first look at it."""
    miss: NoticeKind | None = None


def select(ask: Ask, locator: Locator, stroke: Stroke) -> Selection:
    """A part of a subject casts no shadow of its own, so the answer with the firmest shadow is the whole."""
    answers = ask(points := stroke.anchors())
    possible = [each for each in answers if each.mask.any() and not is_background(each.mask, cut=True)]
    if not possible:
        return Selection(miss="on_background" if any(each.mask.any() for each in answers) else "not_segmented")
    largest, *smaller = sorted(possible, key=lambda each: -each.mask.sum())
    looks: dict[Outline, Look] = {}

    def merit(each: Outline) -> float:
        """Between shadows about as firm, a steadier and a larger answer wins."""
        return float(max(firmness(looks[each].maps.shadow), 0.4) * each.stability**0.3 * each.mask.sum() ** 0.1)

    def best_with(*offered: Outline) -> Outline:
        for each in offered:
            new = all((each.mask & seen.mask).sum() < 0.9 * (each.mask | seen.mask).sum() for seen in looks)  # By IoU.
            if new and each.mask.any() and not is_background(each.mask, cut=True):
                looks[each] = locator.first_look(each, each.box)
        return max(looks, key=merit)

    best = best_with(largest)
    if min(best.stability, firmness(looks[best].maps.shadow)) < _SURE:
        best = best_with(ask(np.concatenate([points, best.spine()]))[0], *smaller[:1])
    view, maps = looks[best]
    if firmness(maps.shadow) < 0.7 and maps.shadow.max() > 0.5:  # A vague shadow may be a dark part of the subject.
        best = best_with(ask(np.concatenate([best.spine(), Outline(view, maps.shadow - 0.5).spine()]))[0])
    miss = _no_subject(locator, best, looks[best], answers)
    return Selection(miss=miss) if miss else Selection(best, looks[best])


def _no_subject(locator: Locator, outline: Outline, look: Look, answers: list[Outline]) -> NoticeKind | None:
    """Why a selection is rather ground or a shadow, if it is."""
    (view, maps), clear = look, outline.stability >= 0.8 and outline.score >= 0.5
    if not clear and any(is_background(each.mask, cut=True) and each.stability >= 0.55 for each in answers):
        return "on_background"  # A vague patch of ground that the segmenter also knows as a whole.
    if is_background(outline.mask) and firmness(maps.shadow) < _SURE:
        return "on_background"  # What lines the frame is a subject only if it plainly casts a shadow.
    own = np.asarray(outline.moved(view).mask)
    around = (distance_to(own) > 2) & (distance_to(own) < 8) & (maps.shadow < 0.3)
    if not (own.any() and around.any()):
        return None
    lab = cv2.cvtColor(view.picture(locator.pixels), cv2.COLOR_RGB2Lab)
    colour = np.median(lab[own], axis=0)
    if max(np.median(np.linalg.norm(lab[part] - colour, axis=1)) for part in (own, around)) < _FLAT:
        return "on_background"
    dark = colour[0] < 0.8 * np.median(lab[around, 0])
    if not dark or firmness(maps.shadow) >= _SURE or AllShadows.kind not in locator.usage.prompts:
        return None
    # A dark subject against the light may look like a shadow too, but then its own shadow does so all the more.
    shade = locator.look(view, [AllShadows()]).maps.shadow
    return "on_shadow" if shade[own].mean() > max(0.5, np.average(shade, weights=maps.shadow + 1e-9)) else None


def edited(ask: Ask, selection: Selection, edit: Stroke) -> Selection:
    """With or without the part under the point: the best answer that lies mostly on the point's side of the outline."""
    adds, old = isinstance(edit, Add), selection.outline
    answers = [each for each in ask(edit.anchors()) if each.mask.any() and not is_background(each.mask, cut=True)]
    if old is None or not answers:
        return Selection(answers[0]) if adds and answers else selection
    parts = [each for each in answers if adds or (each.mask & old.mask).sum() < 0.7 * old.mask.sum()]
    part = max(parts or [min(answers, key=lambda each: each.mask.sum())], key=lambda each: each.score * each.stability)
    new = old.joined(part) if adds else old.without(part)
    return Selection(new) if new.mask.any() and (new.mask ^ old.mask).mean() > 0.005 * old.mask.mean() else selection
