"""Which of a node's network ports are meant to be up. No file says so, but a node's like adapters are cabled alike."""

import re
from collections import Counter

from gpucheck.domains.network.facts import Port

# The cable is in and the link is trained, but no subnet manager has taken the port into use.
WAITING_STATES = ("INIT", "ARMED")
MANY_CARDS = 4  # more like cards than storage or management takes
Card = list[Port]


def gigabits(port: Port) -> float:
    found = re.match(r"[0-9]+(\.[0-9]+)?", port.rate or "")
    return float(found[0]) if found else 0.0


def _like_cards(ports: list[Port]) -> list[list[Card]]:
    """Group the cards by kind, model and number of ports."""
    cards: dict[tuple[str, str], Card] = {}
    for port in ports:
        cards.setdefault((port.kind, port.card or port.device), []).append(port)
    groups: dict[tuple[str, str | None, int], list[Card]] = {}
    for card in cards.values():
        groups.setdefault((card[0].kind, card[0].model, len(card)), []).append(card)
    return list(groups.values())


def _up(card: Card) -> int:
    return sum(port.up for port in card)


def _is_cabled(card: Card) -> bool:
    return any(port.up or port.was_up for port in card)


def main_cards(ports: list[Port]) -> list[Card]:
    """The like cards that carry the job's traffic, as opposed to those for storage or management.

    They are the most numerous. A few Ethernet cards, or a few that were never up, yield to any other kind in use.
    """
    groups = _like_cards(ports)
    ethernet = [cards for cards in groups if cards[0][0].kind in ("RoCE", "iWARP")]
    others = [cards for cards in groups if cards not in ethernet]
    candidates = [cards for cards in others if any(map(_is_cabled, cards))]

    most_ethernet = max((sum(map(_up, cards)) for cards in ethernet), default=0)
    fewest_dark = MANY_CARDS if candidates else most_ethernet
    # The unused second port of an Ethernet card often calls itself InfiniBand.
    in_use = {port.card for port in ports if port.up and port.card}
    for cards in others:
        if len(cards) >= fewest_dark and all(card[0].card not in in_use for card in cards):
            candidates.append(cards)
    candidates += [cards for cards in ethernet if sum(map(_is_cabled, cards)) >= MANY_CARDS]

    def weight(cards: list[Card]) -> tuple[int, bool, float]:
        return len(cards), cards in others, sum(gigabits(port) for card in cards for port in card if port.up)

    return max(candidates or ethernet, key=weight, default=[])


def lost_ports(cards: list[Card]) -> list[Port]:
    """The ports that are down, though they were up or their like are. One of only two cards may just not be cabled."""
    counts = Counter(filter(None, map(_up, cards)))
    if not counts and len(cards) < MANY_CARDS:
        return []
    usual = min(counts, key=lambda up: (-counts[up], up), default=0)
    lost = []
    for card in cards:
        for port in (port for port in card if not port.up):
            lacks_a_port = _up(card) < usual and len(cards) > 2
            if lacks_a_port or port.was_up or port.state.startswith(WAITING_STATES):
                lost.append(port)
    return lost


def slow_ports(cards: list[Card]) -> list[Port]:
    """The ports that are up at a lower rate than their like."""
    rated = [port for card in cards for port in card if port.up and gigabits(port)]
    fastest = max(map(gigabits, rated), default=0)
    return [port for port in rated if gigabits(port) < fastest]
