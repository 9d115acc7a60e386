// Aligning the cameras by clicking the same points in both pictures. `camera` is 0 for visible and 1 for thermal.
// The points stay with the page, in any view, until they are applied. They have an undo history of their own.

import { act, colourOf, store, update } from "./store.js";

const past = [];
const future = [];

export const points = () => store.points ?? store.state.matches;
export const wholePoints = () => points().filter((point) => !point.includes(null));
export const unapplied = () => JSON.stringify(points()) !== JSON.stringify(store.state.matches);
export const canStep = (back) => (back ? past : future).length > 0;
const half = (point, camera) => point.slice(2 * camera, 2 * camera + 2);

function remember(before) {
  past.push(before);
  future.length = 0;
}

// Undo, or redo. With nothing to undo, as after a reload, the last point goes.
export function step(back) {
  const [source, destination] = back ? [past, future] : [future, past];
  if (!source.length && !(back && points().length)) return;
  destination.push(points());
  update({ points: source.pop() ?? points().slice(0, -1), point: null });
}

// The selected one, or else the last.
export function removePoint() {
  if (!points().length) return;
  remember(points());
  update({ points: points().toSpliced(store.point ?? -1, 1), point: null });
}

// Resolves to whether the studio took them.
export async function apply() {
  const done = await act(points().length ? { do: "align", matches: wholePoints() } : { do: "unalign" });
  if (done) update({ points: null, point: null });
  return done;
}

// A press on a point selects it, and a drag moves it. Elsewhere, it places the unfinished point, or begins one.
export function press(pane, start, event, camera) {
  const before = points();
  const reach = (event.pointerType === "mouse" ? 11 : 18) / pane.scale;
  const near = (point) => point[0] !== null && Math.hypot(point[0] - start[0], point[1] - start[1]) < reach;
  const held = before.findIndex((point) => near(half(point, camera)));
  if (held < 0 && start.some((value, axis) => value < 0 || value > pane.size[axis])) return null;
  const unfinished = before.findIndex((point) => point.includes(null));
  const index = [held, unfinished, before.length].find((one) => one >= 0);
  const origin = held < 0 ? start : half(before[held], camera);
  const move = (to) => {
    const place = origin.map((value, axis) => value + to[axis] - start[axis]);
    const point = (before[index] ?? [null, null, null, null]).toSpliced(2 * camera, 2, ...place);
    update({ points: before.toSpliced(index, 1, point) });
  };
  update({ point: index });
  if (held < 0) move(start);
  return { move, finish: () => points() !== before && remember(before), cancel: () => update({ points: before, point: null }) };
}

export function drawPoints(pane, pen, camera) {
  Object.assign(pen, { font: "600 13px system-ui, sans-serif", textAlign: "left" });
  pen.setLineDash([]);
  points().forEach((point, index) => {
    if (point[2 * camera] === null) return;
    const [x, y] = pane.toCanvas(half(point, camera));
    const cross = new Path2D(`M${x - 11} ${y}h7m8 0h7M${x} ${y - 11}v7m0 8v7`);
    if (index === store.point) cross.rect(x - 11, y - 11, 22, 22);
    Object.assign(pen, { strokeStyle: "#000a", lineWidth: 4 });
    pen.stroke(cross);
    pen.strokeText(index + 1, x + 14, y - 10);
    Object.assign(pen, { strokeStyle: colourOf(index), fillStyle: colourOf(index), lineWidth: 2 });
    pen.stroke(cross);
    pen.fillText(index + 1, x + 14, y - 10);
  });
}

export function advice() {
  const [unfinished, count] = [points().find((point) => point.includes(null)), wholePoints().length];
  if (unfinished) return `Now click the same point in the ${unfinished[0] === null ? "visible" : "thermal"} picture`;
  if (!count) return "Click a corner or a lamp that both cameras show";
  return count < 2 ? "One more, far from the first" : `${count} points. Two will do; a slanted view takes six`;
}
