"""How a run of random tokens is written in a prompt, which every model shares."""

import re

PLACEHOLDER = re.compile(r"<random tokens, draw (\d+)>")


def placeholder(draw: int) -> str:
    return f"<random tokens, draw {draw}>"
