"""Keeping users' text as text."""


def plain_for_config(text: str) -> str:
    """MONAI evaluates a string that starts with $, @ or %; a leading space stops it."""
    return " " + text if text.startswith(("$", "@", "%")) else text


def plain_for_markdown(text: str) -> str:
    return "".join(f"\\{c}" if c in "\\`*_[]<>|&~" else c for c in " ".join(text.split()))
