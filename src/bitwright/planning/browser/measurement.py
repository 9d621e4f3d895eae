"""Loading a model in a real browser, and timing its tokens."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bitwright.errors import BitwrightError
from bitwright.extras import require_extra
from bitwright.planning.browser.runtime import FILES, Runtime
from bitwright.planning.browser.server import serving
from bitwright.planning.inference import Workload

TOKENS = 64
TIMEOUT_SECONDS = 600
_HERE = Path(__file__).parent
_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
# Nothing but our own server can be reached, by the page or by the browser itself.
_FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
# A WebAssembly heap never shrinks, so this is its peak.
_HEAP_BYTES = "heap.buffer.byteLength"


@dataclass(frozen=True)
class Measurement:
    browser: str
    runtime_bytes: int
    model_bytes: int
    #: From the first request until the model is ready, over loopback.
    startup_ms: float
    #: The WebAssembly heap.
    memory_bytes: int
    first_token_ms: float
    #: These two leave out the first token, which waits for the prompt.
    tokens_per_second: float
    p99_ms: float

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def measure_in_browser(
    paths: Sequence[Path],
    workload: Workload,
    runtime: Runtime,
    threads: int = 1,
    timeout: float = TIMEOUT_SECONDS,
) -> Measurement:
    """`paths` are the files of one GGUF model."""
    require_extra("browser", "measuring in a browser")
    from playwright.sync_api import Error

    models = {f"/model-{number}.gguf": path for number, path in enumerate(paths)}
    options = {
        "files": [name[1:] for name in models],
        "context": workload.context,
        "cacheType": workload.cache_type.name,
        "threads": threads,
        "tokens": TOKENS,
        "timeout": 1000 * timeout,
    }
    with serving({"/page.html": _HERE / "page.html", **runtime.files(), **models}) as site:
        try:
            result = _outside_any_event_loop(f"{site.url}/page.html", options)
        except Error as error:
            raise BitwrightError(f"the browser failed: {error.message.splitlines()[0]}") from None
    if "error" in result:
        raise BitwrightError(f"{paths[0]}: wllama could not run it: {result['error']}")
    latencies = np.diff(result["arrivals"]).tolist()
    if len(latencies) < 2:
        raise BitwrightError(f"{paths[0]}: wllama loaded it, but it generated nothing")
    return Measurement(
        browser=result["browser"],
        runtime_bytes=sum(site.sent[name] for name in FILES),
        model_bytes=sum(site.sent[name] for name in models),
        startup_ms=round(result["startup"], 1),
        memory_bytes=result["memory"],
        first_token_ms=round(latencies[0], 1),
        tokens_per_second=float(1000 / np.mean(latencies[1:])),
        p99_ms=round(float(np.percentile(latencies[1:], 99)), 2),
    )


def _outside_any_event_loop(url: str, options: dict[str, Any]) -> dict[str, Any]:
    """Playwright refuses a thread that already has an event loop, as a notebook's has."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(_run_page, url, options).result()
    return _run_page(url, options)


def _run_page(url: str, options: dict[str, Any]) -> dict[str, Any]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        found = os.environ.get("BITWRIGHT_CHROMIUM") or next(
            filter(None, map(shutil.which, _PROGRAMS)), playwright.chromium.executable_path
        )
        if not Path(found).is_file():
            raise BitwrightError(
                "measuring needs Chromium: put it on PATH, name it in BITWRIGHT_CHROMIUM, or run "
                "`playwright install chromium`"
            )
        with playwright.chromium.launch(executable_path=found, args=_FLAGS) as browser:
            page = browser.new_page()
            page.goto(url)
            result = page.evaluate((_HERE / "run.js").read_text(encoding="utf-8"), options)
            if "error" not in result:
                result["memory"] = page.workers[0].evaluate(_HEAP_BYTES)
            return {**result, "browser": f"Chromium {browser.version}"}
