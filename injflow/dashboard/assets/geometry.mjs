// Places in an image. A point is [column, row], a pixel's centre has whole coordinates, and a size is [width, height].
// A zoom is [column, row, factor], about the middle of what is shown, or null for the whole image.
import { clamp } from "./dom.mjs";

// A zoom stops when the longer side shows this many pixels.
const FEWEST_PIXELS = 4;

/** To a hundredth of a pixel, which keeps an address short. */
export const rounded = (value) => Math.round(100 * value) / 100;

/** The nearest zoom that stays inside the image. */
export function fitted(zoom, size) {
  const factor = rounded(Math.min(zoom?.[2] ?? 1, Math.max(...size) / FEWEST_PIXELS));
  if (factor <= 1) return null;
  const inside = (side, axis) => clamp(zoom[axis], side / factor / 2 - 0.5, side - side / factor / 2 - 0.5);
  return [...size.map(inside).map(rounded), factor];
}

/** What a zoom shows: [left, top, width, height]. */
export function visible(zoom, [width, height]) {
  const [column, row, factor] = zoom ?? [(width - 1) / 2, (height - 1) / 2, 1];
  return [column - width / factor / 2, row - height / factor / 2, width / factor, height / factor];
}

/** The zoom that is `times` closer, about the same middle. */
export function closer(zoom, size, times) {
  const [left, top, width, height] = visible(zoom, size);
  return [left + width / 2, top + height / 2, (times * size[0]) / width];
}

/** The closest zoom that shows all of a box. */
export function around([x0, y0, x1, y1], [width, height]) {
  return [(x0 + x1) / 2, (y0 + y1) / 2, Math.min(width / Math.abs(x1 - x0), height / Math.abs(y1 - y0))];
}

/** The corners of a question's mark. A box's follow the edges of the pixels whose centres it encloses. */
export function corners(shape, points) {
  const box = ([x0, y0, x1, y1]) => [[x0, y0], [x1, y0], [x1, y1], [x0, y1]];
  if (shape === "pixel") return box([-0.5, -0.5, 0.5, 0.5].map((offset, at) => points[at % 2] + offset));
  if (shape === "box") return box(points.map((value) => Math.ceil(value) - 0.5));
  if (shape === "zoom") return box(points);
  return Array.from({ length: points.length / 2 }, (_, at) => points.slice(2 * at, 2 * at + 2));
}
