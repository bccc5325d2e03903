// Contact with the server. A request that meets no server waits for it and is sent again, so the page catches up.
// The server stores a repeated decision or launch once.

const BEAT_MILLISECONDS = 1000;
// A server that accepts a connection and stays silent for this long counts as lost.
const SILENCE_MILLISECONDS = 5000;
// A request that fails this often, with contact in between, is itself at fault.
const TRIES = 5;
// What a proxy answers for a server that has gone.
const GATEWAY_FAULTS = [502, 503, 504];

/** The browser's own fetch, which fails at once. */
export const fetchOnce = window.fetch.bind(window);

const waiting = [];
let unanswered = 0;

function report(reached) {
  document.body.classList.toggle("offline", !reached);
  if (reached) waiting.splice(0).forEach((resume) => resume());
}

/** The response with its whole body as `bytes`, since contact may also end in the middle of an answer. */
export async function fetchPatiently(...request) {
  unanswered += 1;
  try {
    for (let tried = 1; ; tried += 1) {
      try {
        const response = await fetchOnce(...request);
        if (GATEWAY_FAULTS.includes(response.status)) throw new Error("The dashboard does not answer.");
        return { response, bytes: await response.arrayBuffer() };
      } catch (error) {
        if (error.name === "AbortError" || tried === TRIES) throw error;
      }
      report(false);
      await new Promise((resume) => waiting.push(resume));
    }
  } finally {
    unanswered -= 1;
  }
}

/** Clocks stand still while a request is open: Dash drops an answer as out of date when its clock ticks again. */
function tick(beats) {
  if (unanswered || document.hidden) return;
  for (const clock of document.querySelectorAll("[data-beats]")) {
    if (beats % Number(clock.dataset.beats) === 0) window.dash_clientside.set_props(clock.id, { n_clicks: beats });
  }
}

/** Make Dash's requests patient, say when contact is lost, and drive the pages' clocks while it is not. */
export async function keepContact() {
  window.fetch = async (...request) => {
    const { response, bytes } = await fetchPatiently(...request);
    return new Response(bytes.byteLength ? bytes : null, response);
  };
  for (let beats = 1; ; beats += 1) {
    await new Promise((resume) => setTimeout(resume, BEAT_MILLISECONDS));
    const options = { cache: "no-store", signal: AbortSignal.timeout(SILENCE_MILLISECONDS) };
    const answer = await fetchOnce(`${location.origin}/health`, options).catch(() => null);
    // The secret has changed, or the cookie has expired. The same address then gives the page that asks for it.
    if (answer?.status === 401) return location.reload();
    const reached = Boolean(answer?.ok);
    report(reached);
    if (reached) tick(beats);
  }
}
