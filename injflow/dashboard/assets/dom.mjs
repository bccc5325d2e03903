// Small pieces of page. Text goes in as text, never as markup.

/** A new element with these properties and children. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const badge = (text, style = "") => element("span", { className: `badge ${style}` }, text);

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** With this many significant digits, and an exponent where that is shorter. */
export function number(value, digits = 4) {
  const rounded = Number(value.toPrecision(digits));
  const plain = rounded === 0 || (Math.abs(rounded) >= 1e-3 && Math.abs(rounded) < 1e6);
  return plain ? String(rounded) : rounded.toExponential();
}
