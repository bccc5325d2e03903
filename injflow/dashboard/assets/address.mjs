// Keeps the address in step with what is in view, without adding to the browser's history.

/** The query for the values that differ from their defaults. Lists are joined by commas. */
export function queryOf(values, defaults) {
  const changed = Object.entries(values).filter(([key, value]) => String(value) !== String(defaults[key]));
  return `?${new URLSearchParams(changed)}`.replaceAll("%2C", ",");
}

/** A function that replaces the address, until the user follows a link: the next page may be slow to come. */
export function addressWriter() {
  const place = () => [location.pathname, new URLSearchParams(location.search).get("name")].join("?");
  const own = place();
  return (address) => place() === own && history.replaceState(history.state, "", address);
}

/** Follow an element whose `data-address` the server sets. */
export function keepAddress(element, signal) {
  const write = addressWriter();
  const observer = new MutationObserver(() => write(element.dataset.address));
  observer.observe(element, { attributeFilter: ["data-address"] });
  signal.addEventListener("abort", () => observer.disconnect());
  // Dash would take a jump within the page for a new address, and lay the page out again.
  const jump = (event) => {
    const target = event.target.closest("a[href^='#']")?.hash;
    if (!target) return;
    event.preventDefault();
    document.querySelector(target).scrollIntoView();
  };
  document.addEventListener("click", jump, { signal });
}
