import random

EXTREMES = [0, 1, 9, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63 - 1, 2**63, 2**64 - 1]


def rewrite(path, content):
    path.unlink()  # Truncating a file in place makes some file systems flush it.
    path.write_bytes(content)


def mutations(content, span, count):
    """Seeded copies with a byte changed, a number made extreme, or bytes cut, before `span`."""
    generator = random.Random(0)
    for _ in range(count):
        copy, at = bytearray(content), generator.randrange(span)
        match generator.randrange(4):
            case 0:
                copy[at] ^= 1 << generator.randrange(8)
            case 1:
                copy[at] = generator.randrange(44)
            case 2:
                width = generator.choice([4, 8])
                copy[at : at + width] = generator.choice(EXTREMES).to_bytes(8, "little")[:width]
            case 3:
                del copy[at : at + generator.randrange(1, 9)]
        yield bytes(copy)
