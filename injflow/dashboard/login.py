"""How a request shows that it has the dashboard's secret, and the page that asks for it."""

import hmac
import re
from datetime import timedelta
from urllib.parse import quote, unquote_to_bytes

from flask import Response, request

_TOKEN = re.compile(rb"(?:^|[?&])token=([^&]*)")
"""Also after a second question mark, which is what adding `?token=…` to a view's address gives."""
_REMEMBERED = timedelta(days=30)
"""As in Jupyter."""
_PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1"><title>injflow</title>
<style>
  body { margin: 0; background: #f2f4f7; color: #1d2733; font: 14px/1.35 -apple-system, "Segoe UI", Arial, sans-serif; }
  form { max-width: 340px; margin: 15vh auto; padding: 16px; border: 1px solid #d9dee5; background: #fff; }
  form, input, button { box-sizing: border-box; border-radius: 4px; font: inherit; }
  h1 { margin: 0; font-size: 16px; }
  input, button { width: 100%; margin-top: 6px; padding: 6px 10px; border: 1px solid #aab4c0; }
  button { border-color: #1f66b3; background: #1f66b3; color: #fff; cursor: pointer; }
  [role=alert] { color: #912018; }
</style>
<form method="post">
  <h1>This dashboard needs its secret</h1>
  <p>It follows <code>token=</code> in the link that injflow printed when it started, unless a password was set.
  Ask whoever started it.</p>
  <!-- alert -->
  <label>Secret or password <input name="token" type="password" required autofocus></label>
  <button>Open</button>
</form>
</html>
"""
_WRONG = '<p role="alert">That is not this dashboard\'s secret.</p>'


class Login:
    """Admits a request that has the secret in its address, in the page's form or as its password, or the cookie."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode(errors="surrogateescape")
        # A browser sends a host's cookies to all its ports. So each secret has its own, which does not give it away.
        self._name = f"injflow-{self._derived(b'name')[:12]}"
        self._cookie = self._derived(b"cookie")

    def check(self) -> Response | None:
        """None to let the request through. Otherwise a refusal, or the way to the same view with no secret in it."""
        offered = _offered()
        if not (self._has_secret() or self._has_cookie()):
            return _refusal(wrong=offered is not None)
        if offered is not None and (_is_the_form() or (request.method == "GET" and _wants_a_page())):
            return Response(status=303, headers={"Location": _view()})
        return None

    def remember(self, response: Response) -> Response:
        """Give the cookie to a browser that has just shown the secret."""
        if self._has_secret() and not self._has_cookie():
            response.set_cookie(self._name, self._cookie, _REMEMBERED, httponly=True, samesite="Lax")
        return response

    def _derived(self, purpose: bytes) -> str:
        return hmac.new(self._secret, purpose, "sha256").hexdigest()

    def _has_secret(self) -> bool:
        password = (request.authorization and request.authorization.password) or ""
        return any(hmac.compare_digest(given, self._secret) for given in (_offered() or b"", password.encode()))

    def _has_cookie(self) -> bool:
        cookies = request.cookies.getlist(self._name)
        return any(hmac.compare_digest(given.encode(), self._cookie.encode()) for given in cookies)


def _is_the_form() -> bool:
    return request.method == "POST" and "token" in request.form


def _wants_a_page() -> bool:
    return "text/html" in request.accept_mimetypes.values()


def _offered() -> bytes | None:
    if _is_the_form():
        return request.form["token"].encode()
    found = _TOKEN.search(request.query_string)
    return unquote_to_bytes(found[1]) if found else None


def _view() -> str:
    query = _TOKEN.sub(b"", request.query_string).lstrip(b"&").decode(errors="replace")
    return f"{quote(request.path)}?{query}".removesuffix("?")


def _refusal(wrong: bool) -> Response:
    if _wants_a_page():
        return Response(_PAGE.replace("<!-- alert -->", _WRONG * wrong), 401, {"Cache-Control": "no-store"})
    text = "The dashboard needs its secret: add ?token=SECRET, or give it as the password with any user name."
    # Some programs wait for this challenge. A browser would answer it with a dialogue over the open page.
    challenge = {} if "Sec-Fetch-Mode" in request.headers else {"WWW-Authenticate": 'Basic realm="injflow"'}
    return Response(text, 401, challenge, mimetype="text/plain")
