// One canvas that shows a picture, with zoom and pan. What a drag on it means is its owner's business.

import { clamp, penFor, update } from "./store.js";

const MOST_SCALE = 40;

export const wholeView = () => ({ zoom: 1, x: 0.5, y: 0.5 }); // x and y are the centre, as shares of the picture

export class Pane {
  constructor(canvas, view, handlers) {
    Object.assign(this, { canvas, view, handlers, size: [1, 1], touches: new Map(), drag: null });
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => this.press(event);
    canvas.onpointermove = (event) => this.move(event);
    canvas.onpointerup = canvas.onpointercancel = (event) => this.release(event);
    // Or the browser takes a quick drag for a fling, and spends the next tap on stopping it.
    canvas.addEventListener("touchmove", (event) => event.preventDefault(), { passive: false });
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002)), this.at(event));
    }, { passive: false });
    new ResizeObserver(() => update()).observe(canvas);
  }

  get fit() {
    return Math.min(this.canvas.clientWidth / this.size[0], this.canvas.clientHeight / this.size[1]);
  }

  get scale() {
    return this.fit * this.view.zoom;
  }

  get middle() {
    return [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2];
  }

  // Where the picture's corner lies on the canvas. No more of the canvas is left empty than must be.
  get origin() {
    return [[this.canvas.clientWidth, this.view.x], [this.canvas.clientHeight, this.view.y]].map(([room, centre], axis) => {
      const length = this.size[axis] * this.scale;
      return length <= room ? (room - length) / 2 : clamp(room / 2 - centre * length, room - length, 0);
    });
  }

  at(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  toPicture(point) {
    return point.map((value, axis) => (value - this.origin[axis]) / this.scale);
  }

  toCanvas(point) {
    return point.map((value, axis) => value * this.scale + this.origin[axis]);
  }

  // Put a point of the picture at a place on the canvas.
  hold(point, place = this.middle) {
    this.view.x = (point[0] + (this.canvas.clientWidth / 2 - place[0]) / this.scale) / this.size[0];
    this.view.y = (point[1] + (this.canvas.clientHeight / 2 - place[1]) / this.scale) / this.size[1];
  }

  zoomBy(factor, place = this.middle, to = place) {
    const point = this.toPicture(place);
    this.view.zoom = clamp(this.view.zoom * factor, 1, Math.max(1, MOST_SCALE / this.fit));
    this.hold(point, to);
    update();
  }

  cancelDrag() {
    this.drag?.cancel();
    this.drag = null;
  }

  press(event) {
    this.canvas.setPointerCapture(event.pointerId);
    this.touches.set(event.pointerId, this.at(event));
    document.activeElement?.blur();
    this.cancelDrag();
    const alone = this.touches.size === 1 && event.button === 0;
    this.drag = alone ? this.handlers.press(this, this.toPicture(this.at(event)), event) : null;
  }

  move(event) {
    const [place, before] = [this.at(event), this.touches.get(event.pointerId)];
    if (!before) return void (this.canvas.style.cursor = this.handlers.cursor(this, this.toPicture(place)));
    this.touches.set(event.pointerId, place);
    if (this.drag) return this.drag.move(this.toPicture(place));
    const other = [...this.touches].find(([id]) => id !== event.pointerId)?.[1];
    const apart = (point) => Math.max(1, Math.hypot(point[0] - other[0], point[1] - other[1]));
    const middle = (point) => (other ? point.map((value, axis) => (value + other[axis]) / 2) : point);
    this.zoomBy(other ? apart(place) / apart(before) : 1, middle(before), middle(place));
  }

  release(event) {
    this.touches.delete(event.pointerId);
    if (event.type === "pointercancel") this.cancelDrag();
    this.drag?.finish();
    this.drag = null;
  }

  // Clears the canvas, and draws [picture, opacity] layers. Returns the pen.
  paint(layers) {
    const pen = penFor(this.canvas);
    for (const [picture, opacity] of layers.filter(([picture]) => picture)) {
      this.size = picture.size;
      pen.imageSmoothingEnabled = this.scale < 6;
      pen.globalAlpha = opacity;
      pen.drawImage(picture.image, ...this.origin, ...this.size.map((side) => side * this.scale));
    }
    pen.globalAlpha = 1;
    return pen;
  }
}
