// What the page knows, and how it talks to the studio: the server's state, the tracked boxes, and where the person is.

export const DOUBT = 0.5;
const BUSY_PAUSE = 120;
const IDLE_PAUSE = 1500;

export const store = {
  state: null, // the server's
  online: true,
  frame: 0, // the frame asked for; `shown` may still be an earlier one
  shown: null, // {frame, main, second, masks}: the frame on the screen, its pictures and its masks
  chosen: null, // a target's id
  adding: false, // the next box starts a new target
  view: "visible",
  blend: 0.5,
  labels: true,
  masks: true,
  following: false, // the playhead goes along with the tracker
  playing: false,
  magnified: false, // moving pictures are needed in full detail
  absence: null, // {target, frame}: where one was begun
  draft: null, // {target, frame, box, byKeys}: a box that the server does not have yet
  offer: null, // {frame, clicks, candidates, index, redrawing, waiting, part, aim}: see offers.js
  points: null, // alignment points that are not applied yet, each [visible x, y, thermal x, y]
  point: null, // the index of the selected one
};

export const $ = (selector) => document.querySelector(selector);
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
export const sentence = (text) => text[0].toUpperCase() + text.slice(1);
export const targetOf = (id) => store.state?.targets.find((target) => target.id === id);
export const chosen = () => (store.adding ? undefined : targetOf(store.chosen));
export const colourOf = (index) => store.state.palette[index % store.state.palette.length];
export const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

// A canvas's context, in CSS pixels, cleared, and as sharp as the screen.
export function penFor(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const pen = canvas.getContext("2d");
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, canvas.clientWidth, canvas.clientHeight);
  return pen;
}

// Drawing the page

const renderers = [];
let scheduled = false;

export const onChange = (renderer) => renderers.push(renderer);

export function render() {
  scheduled = false;
  renderers.forEach((renderer) => renderer());
}

export function update(changes = {}) {
  Object.assign(store, changes);
  if (scheduled || !store.state) return;
  scheduled = true;
  requestAnimationFrame(render);
}

export const choose = (id) => update({ chosen: id, adding: false, draft: null, offer: null });

// Commands run in the order in which they were given, each when the one before has had its effect.
let commands = Promise.resolve();

export function enqueue(command) {
  commands = commands.then(command).catch(reportError);
  return commands;
}

// Boxes

export const contains = (box, point, margin = 0) => point.every((value, axis) => box[axis] - margin <= value && value <= box[axis] + box[axis + 2] + margin);
export const area = (box) => box[2] * box[3];

export function intersection(one, other) {
  const shared = (axis) => Math.min(one[axis] + one[axis + 2], other[axis] + other[axis + 2]) - Math.max(one[axis], other[axis]);
  return Math.max(0, shared(0)) * Math.max(0, shared(1));
}

export const iou = (one, other) => intersection(one, other) / (area(one) + area(other) - intersection(one, other));

const runs = new Map(); // for each run's id, its samples by frame

export const isAbsent = (target, frame) => target.absent.some(([first, last]) => first <= frame && frame <= last);

// A target's box in one frame, or null. What was tracked backward counts first, and an outdated box last.
export function boxAt(target, frame) {
  if (!target || isAbsent(target, frame)) return null;
  const after = target.keyframes.find((keyframe) => keyframe.frame >= frame);
  const before = target.keyframes.findLast((keyframe) => keyframe.frame < frame);
  if (after?.frame === frame) return { box: after.box, score: 1, drawn: true, keyframe: after };
  const sources = [];
  if (after && after.frame - frame <= after.backward.done) sources.push(after.backward);
  if (before && frame - before.frame <= before.forward.done) sources.push(before.forward);
  for (const source of [...sources, target.outdated]) {
    const sample = runs.get(source.run)?.get(frame);
    if (!sample) continue;
    const [x, y, w, h, score, lost, depth] = sample;
    return { box: [x, y, w, h], score, lost, depth, run: source.run, outdated: source === target.outdated };
  }
  return null;
}

// The chosen target's box, if it is on the screen.
export const chosenBox = () => (store.shown && store.view !== "align" ? boxAt(chosen(), store.shown.frame) : null);

async function fetchSamples(state) {
  const sources = state.targets.flatMap((target) => [target.outdated, ...target.keyframes.flatMap((one) => [one.forward, one.backward])]);
  for (const { run, count } of sources) {
    if (!runs.has(run)) runs.set(run, new Map());
    const samples = runs.get(run);
    if (samples.size >= count) continue;
    for (const [frame, sample] of await (await request(`runs/${run}/samples/${samples.size}`)).json()) samples.set(frame, sample);
  }
  const used = new Set(sources.map((source) => source.run));
  for (const run of runs.keys()) if (!used.has(run)) runs.delete(run);
}

// The server

let requests = Promise.resolve();
let syncTimer, noticeTimer, failureSeen;
let afterSync = async () => {};

export function notify(text, { offer = null, error = false } = {}) {
  $("#notice span").textContent = sentence(text);
  Object.assign($("#notice button"), { hidden: !offer, textContent: offer && sentence(offer), onclick: () => act({ do: offer }) });
  Object.assign($("#notice"), { hidden: false, className: error ? "float error" : "float" });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => ($("#notice").hidden = true), (offer ? 10000 : 3000) + 40 * text.length);
}

export async function request(path, body) {
  const posted = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, posted).catch(() => null);
  if (store.online !== Boolean(response)) update({ online: Boolean(response) });
  if (!response) throw new Error("the studio is not running: start it again, and this page will go on");
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).error ?? response.statusText);
  return response;
}

// A mask from the studio, made ready to be drawn.
export async function withImage(mask) {
  const image = Object.assign(new Image(), { src: mask.png });
  await image.decode();
  return { ...mask, image };
}

const footageOf = (state) => `${state.video.id} ${state.video.thermal}`;

// A reload comes back to the same frame, target and points, if the footage is the same.
function restorePlace(state) {
  const place = JSON.parse(sessionStorage.getItem(footageOf(state)));
  Object.assign(store, place ?? { chosen: state.targets[0]?.id });
  addEventListener("pagehide", () => {
    sessionStorage.setItem(footageOf(state), JSON.stringify({ frame: store.frame, chosen: store.chosen, points: store.points }));
  });
}

async function takeState({ note, ...state }) {
  if (store.state && footageOf(state) !== footageOf(store.state)) return location.reload();
  await fetchSamples(state);
  if (!store.state) restorePlace(state);
  if (note) notify(note.text, { offer: note.offer });
  if (state.failure && state.failure[0] !== failureSeen) notify(state.failure[1], { error: true });
  failureSeen = state.failure?.[0];
  if (JSON.stringify(state) === JSON.stringify(store.state)) return;
  update({ state, frame: Math.min(store.frame, state.video.frames - 1) });
  await afterSync();
}

// Requests for the state go one at a time, so that an old answer never overtakes a new one.
function send(path, body) {
  const sent = requests.then(async () => takeState(await (await request(path, body)).json()));
  requests = sent.catch(() => {}).then(() => {
    const { busy, video, guide, export: running } = store.state ?? {};
    const changing = busy || !video?.counted || guide.loading || running?.done === false;
    clearTimeout(syncTimer);
    syncTimer = setTimeout(sync, changing ? BUSY_PAUSE : IDLE_PAUSE);
  });
  return sent;
}

export const sync = () => send("state").catch((error) => store.online && notify(error.message, { error: true }));

export function onSync(listener) {
  afterSync = listener;
}

// Resolves to whether the studio did it. It is about the chosen target and the frame on the screen, unless it says otherwise.
export async function act(action) {
  $("#notice").hidden = true; // its Undo would now take back another edit
  try {
    await send("action", { video: store.state.video.id, target: chosen()?.id, frame: store.shown?.frame, ...action });
    return true;
  } catch (error) {
    notify(error.message, { error: true });
    return false;
  }
}
