"""Where the files that ship with the package are: inside it in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "_assets" if (_PACKAGE / "_assets").is_dir() else _PACKAGE.parent

BOARDS = _ROOT / "boards"
FIRMWARE = _ROOT / "firmware"
TEMPLATES = _ROOT / "templates"
