// Sends a file as it is. Dash's own upload would hold several copies of it in memory, as text.
import { fetchOnce } from "./contact.mjs";

const set = (id, props) => window.dash_clientside.set_props(id, props);
const say = (children, className) => set("upload-state", { children, className });

async function upload(file, { limit, limitText }) {
  // Whether this file is taken or refused, Start must not run on the one before it.
  set("choose-measurement", { value: null });
  if (file.size > Number(limit)) {
    return say(`${file.name} is above the limit of ${limitText}. Copy it into the folder instead.`, "problem");
  }
  say(`Uploading ${file.name}…`, "hint");
  try {
    const address = `${location.origin}/upload?name=${encodeURIComponent(file.name)}`;
    const { name, error } = await (await fetchOnce(address, { method: "PUT", body: file })).json();
    if (error) return say(error, "problem");
    say(`Saved as ${name}`, "hint");
    set("uploaded", { data: name });
  } catch (error) {
    say(`${file.name} could not be uploaded (${error.message}). Try again.`, "problem");
  }
}

/** Make the upload button open a file chooser. */
export function offerUploads() {
  document.addEventListener("click", (event) => {
    const button = event.target.closest("#upload");
    if (!button) return;
    const chooser = Object.assign(document.createElement("input"), { type: "file" });
    chooser.addEventListener("change", () => upload(chooser.files[0], button.dataset));
    chooser.click();
  });
}
