"""wllama, the npm package that runs llama.cpp as WebAssembly."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from bitwright.atomic import atomic_folder
from bitwright.errors import BitwrightError
from bitwright.paths import as_path
from bitwright.settings_files import parse_json_object

PACKAGE, VERSION = "@wllama/wllama", "3.13.0"
#: What a page downloads of the package, by the path that it is served under.
FILES = {"/wllama.js": "esm/index.min.js", "/wllama.wasm": "esm/wasm/wllama.wasm"}
#: The size of those files in `VERSION`.
NBYTES = 10_463_923
_INSTALL_SECONDS = 300


class Runtime(NamedTuple):
    name: str = f"wllama {VERSION}"
    nbytes: int = NBYTES
    #: None for `VERSION`, which is fetched when it is first needed.
    folder: Path | None = None

    @staticmethod
    def at(folder: str | Path | None) -> "Runtime":
        """The package in this folder, or in its node_modules. None stands for `VERSION`."""
        if folder is None:
            return Runtime()
        given = as_path(folder)
        for package in given, given / "node_modules" / PACKAGE:
            if all((package / file).is_file() for file in FILES.values()):
                manifest = package / "package.json"
                version = parse_json_object(manifest.read_bytes(), manifest).get("version")
                nbytes = sum((package / file).stat().st_size for file in FILES.values())
                return Runtime(f"wllama {version}", nbytes, package)
        raise BitwrightError(f"{folder}: holds no {PACKAGE}, with {' and '.join(FILES.values())}")

    def files(self) -> dict[str, Path]:
        folder = self.folder or _installed()
        return {url: folder / file for url, file in FILES.items()}


def _installed() -> Path:
    from huggingface_hub import cached_assets_path

    prefix = cached_assets_path("bitwright", "wllama") / VERSION
    if not prefix.exists():
        if not (npm := shutil.which("npm")):
            raise BitwrightError(f"measuring needs npm to fetch {PACKAGE}, or --runtime FOLDER")
        with atomic_folder(prefix) as staged:
            options = ["--prefix", str(staged), "--ignore-scripts", "--no-audit", "--no-fund"]
            command = [npm, "install", *options, f"{PACKAGE}@{VERSION}"]
            try:
                subprocess.run(command, capture_output=True, check=True, timeout=_INSTALL_SECONDS)
            except subprocess.SubprocessError as error:
                cause = (getattr(error, "stderr", None) or b"it timed out").splitlines()[0]
                raise BitwrightError(
                    f"npm could not fetch {PACKAGE} ({cause.decode(errors='replace')}); "
                    "pass --runtime FOLDER if you have it"
                ) from None
    return prefix / "node_modules" / PACKAGE
