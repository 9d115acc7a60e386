// Which frame is on the screen. Only one is on its way at a time, so scrubbing never builds up a backlog.

import { clamp, notify, onSync, request, store, update, withImage } from "./store.js";

const PICTURES = { visible: ["main"], side: ["main", "aligned"], blend: ["main", "aligned"], align: ["main", "thermal"] };
const REST = 150; // milliseconds without moving, after which the picture is fetched in full detail
let loading = null;
let moving = false;
let restTimer;

const wanted = () => ({
  frame: store.frame,
  quick: moving && !store.magnified,
  look: JSON.stringify([PICTURES[store.view], store.state.matches]),
});

async function picture(frame, view, quick) {
  const response = await request(`frames/${frame}/${view}?quick=${quick}`);
  const image = await createImageBitmap(await response.blob());
  const size = response.headers.get("X-Size")?.split(",").map(Number) ?? [image.width, image.height];
  return { image, size, time: Number(response.headers.get("X-Time")), damaged: Number(response.headers.get("X-Frame")) !== frame };
}

// While the picture moves, a frame without a mask borrows the nearest one, so that masks do not flicker.
async function masksOf(frame) {
  const [{ state }, borrowed] = [store, moving];
  const found = state.masks ? await request(`masks/${frame}?borrow=${borrowed}`).then((response) => response.json(), () => []) : [];
  return { state, borrowed, all: await Promise.all(found.map(withImage)) };
}

async function catchUp() {
  for (let next = wanted(); ; next = wanted()) {
    const { shown } = store;
    if (shown?.frame === next.frame && shown.look === next.look && (next.quick || !shown.quick)) {
      if (shown.masks.state === store.state && shown.masks.borrowed === moving) return;
      update({ shown: { ...shown, masks: await masksOf(shown.frame) } });
      continue;
    }
    const coming = masksOf(next.frame);
    const [main, second] = await Promise.allSettled(PICTURES[store.view].map((view) => picture(next.frame, view, next.quick)));
    if (main.reason) {
      if (store.online) notify(main.reason.message, { error: true });
      return update({ playing: false, frame: shown?.frame ?? 0 });
    }
    update({ shown: { ...next, masks: await coming, main: main.value, second: second?.value, problem: second?.reason?.message } });
    for (const old of [shown?.main, shown?.second]) old?.image.close();
  }
}

// Resolves when the screen has caught up.
export function show() {
  loading ??= catchUp().finally(() => (loading = null));
  return loading;
}

function rest() {
  if (!store.playing && !store.following) moving = false;
  show();
}

function move(frame, quickly) {
  moving = quickly;
  clearTimeout(restTimer);
  restTimer = setTimeout(rest, REST);
  frame = clamp(Math.round(frame), 0, store.state.video.frames - 1);
  const kept = (unfinished) => (unfinished?.frame === frame ? unfinished : null);
  update({ frame, draft: kept(store.draft), offer: kept(store.offer) });
  return show();
}

// The person goes somewhere.
export function seek(frame, quickly = false) {
  update({ playing: false, following: false });
  return move(frame, quickly);
}

// Hold the picture still: where it is, if it moves by itself, and otherwise where the person sent it.
export const pause = () => seek(store.playing || store.following ? store.shown.frame : store.frame);

async function play() {
  const { frames, fps } = store.state.video;
  const first = store.frame === frames - 1 ? 0 : store.frame;
  const [began, turn] = [performance.now(), Symbol()];
  update({ playing: turn, following: false });
  while (store.playing === turn) {
    const due = first + Math.floor(((performance.now() - began) * fps) / 1000);
    if (due >= frames - 1) return seek(frames - 1);
    await Promise.all([move(due, true), new Promise(requestAnimationFrame)]);
  }
}

export function togglePlay() {
  if (store.playing) pause();
  else play();
}

onSync(async () => {
  const { busy, latest } = store.state;
  if (!store.following) return void show();
  store.following = busy;
  await move(latest ?? store.frame, busy);
});
