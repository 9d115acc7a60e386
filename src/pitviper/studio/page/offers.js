// Offers: the boxes that the guide proposes for a click. One stays with the page, and changes nothing until it is accepted.

import { clamp, contains, iou, notify, request, store, update, withImage } from "./store.js";

const SAME_PLACE = 14; // pixels of the screen
let asking = Promise.resolve();

export const offered = () => store.offer?.candidates[store.offer.index];
export const drop = () => update({ offer: null });
const change = (changes) => update({ offer: { ...store.offer, ...changes } });
const blank = (redrawing) => ({ frame: store.shown.frame, clicks: [], candidates: [], index: 0, redrawing });

// One question is on its way at a time, and only the last click gets an answer. A refused part leaves the offer as it was.
// Whoever had stepped past the first candidate gets the new one that is most like their choice.
function ask(clicks) {
  const { frame, clicks: before, candidates: shown, index } = store.offer;
  const current = () => store.offer?.clicks === clicks;
  change({ clicks, waiting: true, part: null });
  asking = asking.then(async () => {
    if (!current()) return;
    try {
      const found = await (await request("offers", { video: store.state.video.id, frame, clicks })).json();
      const candidates = await Promise.all(found.map(withImage));
      const overlaps = candidates.map(({ box }) => (index ? iou(box, shown[index].box) : 0));
      if (current()) change({ candidates, index: overlaps.indexOf(Math.max(...overlaps)), waiting: false });
    } catch (error) {
      if (!current()) return;
      notify(error.message, { error: true });
      if (shown.length || store.offer.aim) change({ clicks: before, waiting: false });
      else drop();
    }
  });
}

export function next() {
  if (offered() && !store.offer.waiting) change({ index: (store.offer.index + 1) % store.offer.candidates.length });
}

// Whether a plain click here means the object that is on offer.
function repeats(point, scale) {
  const { clicks, candidates } = store.offer;
  const near = ([x, y, onTarget]) => onTarget && Math.hypot(x - point[0], y - point[1]) * scale < SAME_PLACE;
  return clicks.some(near) || (candidates.length > 0 && candidates.every(({ box }) => contains(box, point)));
}

// "add" or "remove", if the click is to change the offer's parts.
export function partOf(event) {
  if (!store.offer?.clicks.length) return null;
  if (event.altKey || event.ctrlKey || event.metaKey) return "remove";
  return event.shiftKey ? "add" : store.offer.part;
}

// Whether a click belongs to the offer, even if there is a box under it.
export const claims = (point, scale, event) => Boolean(store.offer && (partOf(event) || repeats(point, scale)));

export function click(point, scale, { part = null, redrawing = false, aim = null }) {
  if (!store.state.guide.usable || store.draft?.byKeys) return;
  if (!contains([0, 0, ...store.shown.main.size], point)) return part ? undefined : drop();
  if (part) return ask([...store.offer.clicks, [...point, part === "add"]]);
  if (store.offer && repeats(point, scale)) return next();
  update({ offer: { ...blank(redrawing), aim } });
  ask([[...point, true]]);
}

// For a finger, which has no Shift or Alt: the next click adds a part, or removes one.
export const togglePart = (part) => store.offer && change({ part: store.offer.part === part ? null : part });

// The keys click with a crosshair, which the first of them shows at `start`.
export function clickByKey(start, scale, part) {
  const { offer, state } = store;
  if (!state.guide.usable) return notify("it takes the guide to offer a box: press B to place one");
  if (!offer) return update({ offer: { ...blank(false), aim: start }, draft: null });
  if (offer.aim) return click(offer.aim, scale, { part: offer.clicks.length ? part : null, aim: offer.aim });
  return part ? moveAim([0, 0]) : next();
}

export function moveAim(shift) {
  const from = store.offer.aim ?? store.offer.clicks.at(-1);
  change({ aim: shift.map((step, axis) => clamp(from[axis] + step, 0, store.shown.main.size[axis])) });
}

export function drawClicks(pane, pen) {
  const { clicks, aim, waiting } = store.offer;
  const marked = waiting || clicks.length > 1 ? clicks : []; // a lone mark would only hide a small object
  const marks = marked.map(([x, y, onTarget]) => [[x, y], onTarget ? "m-4 0h8m-4 -4v8" : "m-4 0h8"]);
  if (aim) marks.push([aim, "m-16 0h10m12 0h10m-16 -16v10m0 12v10"]);
  pen.setLineDash([]);
  for (const [point, shape] of marks) {
    for (const [strokeStyle, lineWidth] of [["#000a", 4], ["#fff", 2]]) {
      Object.assign(pen, { strokeStyle, lineWidth }).stroke(new Path2D(`M${pane.toCanvas(point)}${shape}`));
    }
  }
}

export function advice() {
  const { waiting, part, aim, clicks } = store.offer;
  if (waiting) return "The guide is looking…";
  if (!clicks.length) return "Move the crosshair onto the object with the arrows, and press C";
  if (part) return `Click the part to ${part}`;
  return aim ? "Enter accepts. C offers another, Shift+C adds a part, X removes one" : "Is this the object?";
}
