// The left and right arrows step through slices and, with Shift, through draws.
document.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const typing = event.target.closest("textarea, [role=slider], input:not([type=radio], [type=checkbox])");
  const id = event.shiftKey ? "draw" : "slice";
  const slider = document.getElementById(id);
  if (!step || typing || event.altKey || event.ctrlKey || event.metaKey || !slider || slider.closest("[hidden]")) return;
  event.preventDefault();
  event.stopPropagation();
  const { value, max } = window.dash_component_api.getLayout(id).props;
  window.dash_clientside.set_props(id, { value: Math.min(Math.max((value || 0) + step, 0), max) });
}, true);

// Plotly keeps a click from moving the focus, which would leave the arrows with the box that was last typed in.
document.addEventListener("pointerdown", (event) => {
  if (event.target.closest("#panels")) document.activeElement.blur();
}, true);

// A slider's box takes its number only when it is left. Enter leaves it, which also gives the arrows back.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches(".controls input, #threshold")) event.target.blur();
});
