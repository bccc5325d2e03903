"""Letting a link log in to Prefect's pages, which by themselves only have a form for the secret."""

from pathlib import Path

from injflow.io.storage.atomic import write_text

# The pages keep their login under this key. The secret leaves the address at once, and no Referer holds it.
_SCRIPT = """<script>{
  const address = new URL(location);
  if (address.searchParams.has("token")) {
    localStorage.setItem("prefect-password", btoa(address.searchParams.get("token")));
    address.searchParams.delete("token");
    history.replaceState(null, "", address);
  }
}</script>"""
_HEAD = f'<head><meta name="referrer" content="strict-origin">{_SCRIPT}'


def accept_token_links(pages: Path) -> None:
    """Make the service's own copy of Prefect's pages, in this folder, take `?token=SECRET` from any address."""
    for page in pages.glob("*/index.html"):
        write_text(page, page.read_text(encoding="utf-8").replace(_HEAD, "<head>").replace("<head>", _HEAD, 1))
