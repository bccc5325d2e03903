// The viewer's controls. Each only reports a change, and `update` sets them all from the view.
import { element, number } from "./dom.mjs";
import { closer } from "./geometry.mjs";

export const TOOLS = {
  pixel: ["Pixel", "Click a pixel. Drag to zoom in; double-click to reset."],
  line: ["Line", "Drag a line across any panel."],
  box: ["Box", "Drag a box on any panel."],
  outline: ["Free outline", "Drag around a feature on any panel."],
  move: ["Move", "Drag to move a zoomed image."],
};
// The maps that can be hidden, to leave more room for the others.
const OPTIONAL = { naive: "Naive", std: "Uncertainty", error: "Error", inferred: "Inferred", phase: "Phase" };
// The slider of a continuous value has this many steps.
const STEPS = 1000;

/** A slider with a box for its number. `limits()` gives {min, max, whole, value}, and the box may pass them. */
function slider(name, label, limits, report) {
  const range = element("input", { type: "range", ariaLabel: label, min: 0 });
  const box = element("input", { type: "number", id: `${name}-number`, step: "any" });
  const field = element("div", { id: name, className: "field" }, element("label", { htmlFor: box.id }, label));
  field.append(element("div", { className: "slider" }, range, box));
  const update = (forced) => {
    const { min, max, whole, value } = limits();
    field.hidden = max <= min;
    range.max = whole ? max : STEPS;
    range.value = whole ? value : (STEPS * (value - min)) / (max - min);
    range.ariaValueText = whole ? value : number(value, 6);
    if (forced || document.activeElement !== box) box.value = range.ariaValueText;
  };
  range.addEventListener("input", () => {
    const { min, max, whole } = limits();
    const step = 10 ** Math.floor(Math.log10((max - min) / STEPS));
    const value = step * Math.round((min + (range.value * (max - min)) / STEPS) / step);
    report(whole ? range.valueAsNumber : Number(number(value, 9)));
  });
  // A slider that was dragged gives the arrow keys back. One that was reached with Tab keeps them.
  range.addEventListener("pointerup", () => setTimeout(() => range.blur()));
  box.addEventListener("change", () => {
    if (Number.isFinite(box.valueAsNumber)) report(box.valueAsNumber);
    update(true);
  });
  return { field, update: () => update(false) };
}

function choice(type, name, label, isOn, report, isOffered = () => true) {
  const input = element("input", { type, name, onchange: () => report(input.checked) });
  const field = element("label", {}, input, label);
  const update = () => {
    field.hidden = !isOffered();
    input.checked = isOn();
  };
  return { field, update };
}

function comparison({ view, facts, change }) {
  const prompt = facts.others.length ? "nothing" : "no other result of this size";
  const select = element("select", { id: "compare", disabled: !facts.others.length }, new Option(prompt, ""));
  for (const [label, others] of Map.groupBy(facts.others, ({ group }) => group)) {
    select.append(element("optgroup", { label }, ...others.map(({ name }) => new Option(name, name))));
  }
  select.addEventListener("change", () => change({ compare: select.value || null }));
  const label = element("label", { htmlFor: "compare" }, "Compare with");
  const field = element("div", { className: "field beside" }, label, select);
  return { field, update: () => (select.value = view.compare ?? "") };
}

function sliders({ view, facts, change, lasts, span, grey }) {
  const stepper = (name, label, also = {}) => {
    const limits = () => ({ min: 0, max: lasts()[name], whole: true, value: view[name] });
    return slider(name, label, limits, (value) => change({ [name]: value, ...also }));
  };
  const levels = () => ({ min: span()[0], max: span()[1], value: grey().level });
  const widths = () => ({ min: 0, max: 2 * (span()[1] - span()[0]), value: grey().window });
  return [
    stepper("slice", `Slice, 0 to ${facts.own.count - 1} (keys ← →)`),
    stepper("channel", "Channel", { level: null, window: null }),
    stepper("draw", "Draw (Shift ← →); 0 is the mean"),
    slider("level", "Level (middle grey)", levels, (level) => change({ level })),
    slider("window", "Window (black to white)", widths, (width) => width > 0 && change({ window: width })),
  ];
}

function switches({ view, facts, change, lasts, offers }) {
  const maps = Object.entries(OPTIONAL).map(([key, label]) => {
    const report = (on) => change({ hide: on ? view.hide.filter((each) => each !== key) : [...view.hide, key] });
    return choice("checkbox", key, label, () => !view.hide.includes(key), report, () => offers(key));
  });
  const setColour = (colour) => change({ colour, level: null, window: null });
  const setOverlay = (overlay) => change({ overlay });
  return [
    ...maps,
    choice("checkbox", "overlay", "Overlay uncertainty", () => view.overlay, setOverlay, () => lasts().draw > 0),
    choice("checkbox", "colour", "In colour", () => view.colour, setColour, () => facts.ranges.length === 3),
  ];
}

function buttons({ view, size, change, save }) {
  const button = (text, ariaLabel, onclick) => element("button", { ariaLabel, title: ariaLabel, onclick }, text);
  return [
    button("+", "Zoom in", () => change({ zoom: closer(view.zoom, size, 2) })),
    button("−", "Zoom out", () => change({ zoom: closer(view.zoom, size, 0.5) })),
    button("Whole", "Show the whole image", () => change({ zoom: null })),
    button("Save", "Save the panels as a picture", save),
  ];
}

/** The left and right arrows step through slices and, with Shift, through draws. Enter leaves a number's box. */
function followKeys({ view, change }, signal) {
  const act = (event) => {
    if (event.key === "Enter" && event.target.matches("input[type=number]")) event.target.blur();
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const typing = event.target.matches("textarea, input:not([type=radio], [type=checkbox])");
    if (!step || typing || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    const name = event.shiftKey ? "draw" : "slice";
    change({ [name]: view[name] + step });
  };
  document.addEventListener("keydown", act, { capture: true, signal });
}

/** Put the controls into their places within `root`. Gives the function that sets them from the view. */
export function addControls(root, viewer, signal) {
  const { view, change } = viewer;
  const tools = Object.entries(TOOLS).map(([tool, [label]]) => {
    return choice("radio", "tool", label, () => view.tool === tool, () => change({ tool }));
  });
  const places = { comparison: [comparison(viewer)], sliders: sliders(viewer), tool: tools, maps: switches(viewer) };
  for (const [id, controls] of Object.entries(places)) {
    root.querySelector(`#${id}`).replaceChildren(...controls.map(({ field }) => field));
  }
  root.querySelector("#zoom").replaceChildren(...buttons(viewer));
  followKeys(viewer, signal);
  return () => Object.values(places).flat().forEach((control) => control.update());
}
