"""Laying a page out in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

_MEASURE = """onload = () => document.title = JSON.stringify(Array.from(frames, f => {
    const all = selector => [...f.document.querySelectorAll(selector)];
    all('details').forEach(each => each.open = true);
    return {
        fits: f.document.documentElement.scrollWidth <= f.innerWidth
            && all('th, td, figure').every(each => each.scrollWidth <= each.clientWidth),
        photos: all('img').filter(each => each.naturalWidth).length,
        scripts: all('script').length,
        text: f.document.body.textContent,
    };
}))"""


def laid_out(pages, scratch):
    """Each page at a phone's width and at a desktop's: `fits`, `photos`, `scripts` and `text`."""
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("needs chromium")
    # Frames, because a window can't be as narrow as a phone.
    frames = "".join(
        f'<iframe width={width} srcdoc="{html.escape(page.read_text("utf-8"))}"></iframe>'
        for page in pages
        for width in (360, 1280)
    )
    start = f"<meta charset=utf-8><script>{_MEASURE}</script>"
    (scratch / "frames.html").write_text(start + frames, "utf-8")
    command = [chromium, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]
    command += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    command += ["--hide-scrollbars", f"--user-data-dir={scratch / 'profile'}", "--dump-dom"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    # A page needs neither a network nor a desktop's services.
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", (scratch / "frames.html").as_uri()]
    buses = {f"DBUS_{bus}_BUS_ADDRESS": "disabled:" for bus in ("SYSTEM", "SESSION")}
    dom = subprocess.check_output(command, env=os.environ | buses, timeout=240).decode()
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))
