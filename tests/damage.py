"""The ways in which a file comes to harm."""


def damaged_copies(content, n_places):
    """Yield `content` cut off, with a block zeroed and with a bit flipped, at `n_places` each."""
    for number in range(n_places):
        place = len(content) * number // n_places
        before, after = content[:place], content[place:]
        yield before
        if any(block := after[:4096]):
            yield before + bytes(len(block)) + after[4096:]
        yield before + bytes([after[0] ^ 1]) + after[1:]
