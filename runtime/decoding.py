"""Turn the bytes of a file into text. Every reader of users' text goes through here."""

from json import detect_encoding

from .errors import WeftError

__all__ = ["as_text", "detect_encoding"]


def as_text(content: bytes | str, name: str = "the input") -> str:
    """Decode UTF-8, UTF-16 or UTF-32, and drop the byte-order mark.

    Args:
        content: The bytes of a file, or a string that may still begin with a byte-order mark.
        name: What an error calls the file.

    Returns:
        The text, with its line ends as they are.

    Raises:
        WeftError: If the bytes are in another encoding. It names the first line that shows this.
    """
    if isinstance(content, str):
        return content.removeprefix("\ufeff")
    try:
        return content.decode(detect_encoding(content))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise WeftError(
            f"{name}:{line}: the byte {error.object[error.start]:#04x} is not "
            f"{error.encoding.upper()}; if this is text, save it as UTF-8"
        ) from None
