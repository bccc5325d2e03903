// From values to colours. A colour is four bytes, read as one little-endian number.
import { clamp } from "./dom.mjs";

const pack = (red, green, blue, alpha = 255) => (alpha << 24) | (blue << 16) | (green << 8) | red;

// In none of the scales, so a pixel with no value never passes for tissue.
const NOT_FINITE = pack(0, 230, 64);

/** 256 colours through evenly spaced stops, each [red, green, blue] or [red, green, blue, alpha]. */
export function palette(stops) {
  return Int32Array.from({ length: 256 }, (_, level) => {
    const place = (level / 255) * (stops.length - 1);
    const first = Math.min(Math.floor(place), stops.length - 2);
    const mix = (from, part) => Math.round(from + (place - first) * (stops[first + 1][part] - from));
    return pack(...stops[first].map(mix));
  });
}

/** Paint one plane through a palette, or three as red, green and blue, with `low` to `high` spanning the scale. */
export function paint(canvas, planes, colours, [low, high]) {
  const context = canvas.getContext("2d");
  const image = context.createImageData(canvas.width, canvas.height);
  const pixels = new Int32Array(image.data.buffer);
  const gain = 255 / (high - low);
  const level = (value) => Math.round(clamp((value - low) * gain, 0, 255));
  const [first, second, third] = planes;
  for (let at = 0; at < pixels.length; at += 1) {
    if (!Number.isFinite(second ? first[at] + second[at] + third[at] : first[at])) pixels[at] = NOT_FINITE;
    else pixels[at] = second ? pack(level(first[at]), level(second[at]), level(third[at])) : colours[level(first[at])];
  }
  context.putImageData(image, 0, 0);
}
