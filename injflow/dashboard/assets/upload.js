// Sends a file as it is. Dash's own upload would hold several copies of it in memory, as text.
document.addEventListener("click", (event) => {
  const button = event.target.closest("#upload");
  if (!button) return;
  const say = (children, className) => window.dash_clientside.set_props("upload-state", { children, className });
  const chooser = Object.assign(document.createElement("input"), { type: "file", accept: ".h5,.hdf5" });
  chooser.addEventListener("change", async () => {
    const [file] = chooser.files;
    if (file.size > Number(button.dataset.limit)) {
      return say(`${file.name} is above the limit of ${button.dataset.limitText}. Copy it into the folder instead.`, "problem");
    }
    say(`Uploading ${file.name}…`, "hint");
    try {
      const address = `${location.origin}/upload?name=${encodeURIComponent(file.name)}`;
      const { name, error } = await (await fetch(address, { method: "PUT", body: file })).json();
      if (error) return say(error, "problem");
      say(`Saved as ${name}`, "hint");
      window.dash_clientside.set_props("uploaded", { data: name });
    } catch (error) {
      say(`${file.name} could not be uploaded: ${error.message}`, "problem");
    }
  });
  chooser.click();
});
