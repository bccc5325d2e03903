// One map of one slice, with its title and colour bar.
import { paint } from "./colours.mjs";
import { element, number } from "./dom.mjs";
import { corners, visible } from "./geometry.mjs";

const MARK = "#22d3ee";

export class Panel {
  /** `size` is [width, height] in pixels, and `scales` holds each scale's {stops, colours} by name. */
  constructor(size, scales) {
    const layer = () => element("canvas", { width: size[0], height: size[1] });
    Object.assign(this, { size, scales, image: layer(), veil: layer() });
    this.title = element("figcaption");
    this.canvas = element("canvas", { role: "img", panel: this });
    this.bar = element("div", { className: "bar" });
    this.figure = element("figure", {}, this.title, this.canvas, this.bar);
  }

  /** Take a map as the server sends it, its scale's [low, high], and any uncertainty to lay over it. */
  show(map, range, veil) {
    Object.assign(this, { planes: map.planes, veiled: Boolean(veil) });
    this.title.textContent = this.canvas.ariaLabel = veil ? `${map.title}, under its uncertainty` : map.title;
    this.canvas.hidden = this.bar.hidden = !map.planes.length;
    if (!map.planes.length) return;
    const { stops, colours } = this.scales[map.scale];
    paint(this.image, map.planes, colours, range);
    if (veil) paint(this.veil, veil.planes, this.scales.veil.colours, veil.range);
    const ticks = [range[0], (range[0] + range[1]) / 2, range[1]];
    this.bar.replaceChildren(...ticks.map((tick) => element("span", {}, number(tick, 3))));
    this.bar.style.setProperty("--stops", stops.map((stop) => `rgb(${stop})`).join());
  }

  /** The [width, height] that the layout gives the picture, in the screen's own pixels. */
  room() {
    return [this.canvas.clientWidth, this.canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  }

  /** Fill the `room` with the zoomed part and the marks, each {shape, points}. */
  draw(room, zoom, marks) {
    const { canvas } = this;
    if (!room[0]) return;
    if (canvas.width !== room[0] || canvas.height !== room[1]) [canvas.width, canvas.height] = room;
    const [left, top, width, height] = visible(zoom, this.size);
    const [across, down] = [canvas.width / width, canvas.height / height];
    const onScreen = ([column, row]) => [(column - left) * across, (row - top) * down];
    const context = canvas.getContext("2d", { alpha: false });
    // Enlarged pixels stay sharp. Shrunk ones are averaged, since picking some would drop a small feature.
    // The quick way averages two by two, which is enough down to half the size.
    context.imageSmoothingEnabled = Math.min(across, down) < 1;
    context.imageSmoothingQuality = Math.min(across, down) < 0.5 ? "medium" : "low";
    for (const layer of this.veiled ? [this.image, this.veil] : [this.image]) {
      context.drawImage(layer, ...onScreen([-0.5, -0.5]), layer.width * across, layer.height * down);
    }
    Object.assign(context, { strokeStyle: MARK, lineWidth: 1.5 * devicePixelRatio });
    for (const { shape, points } of marks.filter((mark) => mark?.shape)) {
      context.beginPath();
      corners(shape, points).forEach((corner) => context.lineTo(...onScreen(corner)));
      context.closePath();
      context.stroke();
    }
  }

  /** The [column, row] under a pointer event. */
  locate(event, zoom) {
    const [box, [left, top, width, height]] = [this.canvas.getBoundingClientRect(), visible(zoom, this.size)];
    const [across, down] = [(event.clientX - box.x) / box.width, (event.clientY - box.y) / box.height];
    return [left + width * across, top + height * down];
  }

  /** The pixel at a point, with its value in each plane, in words. */
  reading(point) {
    const [column, row] = point.map(Math.round);
    if (column < 0 || row < 0 || column >= this.size[0] || row >= this.size[1]) return "";
    const values = this.planes.map((plane) => number(plane[row * this.size[0] + column]));
    return `Row ${row}, column ${column}: ${values.join(", ")}`;
  }
}
