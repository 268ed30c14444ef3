"""Whole games, in the styles that researchers write them in."""

import enum
import heapq
import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from marlcore.games import JitGame, Spec

SUITS, RANKS = ["clubs", "diamonds", "hearts", "spades"], "23456789TJQKA"
VALUES = {rank: i + 2 for i, rank in enumerate(RANKS)}


class Card:
    def __init__(self, suit, rank):
        self.suit, self.rank = suit, rank

    @property
    def index(self):
        return SUITS.index(self.suit) * len(RANKS) + RANKS.index(self.rank)

    def points(self):
        if self.suit == "hearts":
            return 1
        return 13 if (self.suit, self.rank) == ("spades", "Q") else 0

    def __eq__(self, other):
        return isinstance(other, Card) and self.suit == other.suit and self.rank == other.rank

    def __repr__(self):
        return f"{self.rank}{self.suit[0]}"


class Deck:
    def __init__(self, rng):
        self.rng = rng
        self.cards = []

    def refill(self):
        self.cards = [Card(suit, rank) for suit in SUITS for rank in RANKS]
        self.rng.shuffle(self.cards)

    def deal(self, count):
        hand, self.cards = self.cards[:count], self.cards[count:]
        return hand


class Player:
    def __init__(self, name, table):
        self.name, self.table = name, table
        self.hand, self.taken = [], []

    def legal(self):
        trick = self.table.trick
        if trick:
            following = [card for card in self.hand if card.suit == trick[0][1].suit]
            return following or self.hand
        if not self.table.broken:
            return [card for card in self.hand if card.suit != "hearts"] or self.hand
        return self.hand


class Hearts(JitGame):
    def setup(self):
        self.players = [Player(f"player_{i}", self) for i in range(4)]
        self.deck = Deck(self.rng)
        self.trick, self.turn, self.broken, self.phase = [], 0, False, "deal"
        self.last_winner = None
        space = Dict(hand=Box(0, 1, (52,), np.int8), table=Box(0, 52, (6,)))
        return Spec(
            [p.name for p in self.players], space, Discrete(52), masks=True, turn_based=True
        )

    def reset(self):
        self.deck.refill()
        for player in self.players:
            player.hand = sorted(self.deck.deal(13), key=lambda c: (c.suit, VALUES[c.rank]))
            player.taken.clear()
        self.turn = next(i for i, p in enumerate(self.players) if Card("clubs", "2") in p.hand)
        self.trick, self.broken, self.phase, self.last_winner = [], False, "lead", None

    def step(self, actions, outcome):
        player = self.players[self.turn]
        suit, rank = divmod(int(actions[self.turn]), 13)
        card = Card(SUITS[suit], RANKS[rank])
        assert card in player.legal(), f"{player.name} cannot play {card}"
        player.hand.remove(card)
        self.trick.append((player, card))
        self.broken |= card.suit == "hearts"
        self.turn, self.phase = (self.turn + 1) % 4, "follow"
        if len(self.trick) == len(self.players):
            led = self.trick[0][1].suit
            winner, _ = max(
                self.trick, key=lambda play: (play[1].suit == led, VALUES[play[1].rank])
            )
            winner.taken += [card for _, card in self.trick]
            self.turn = self.players.index(winner)
            outcome.reward[self.turn] = -sum(card.points() for _, card in self.trick)
            self.trick, self.phase, self.last_winner = [], "lead", winner
        return not any(p.hand for p in self.players)

    def observe(self, frame):
        for i, player in enumerate(self.players):
            for card in player.hand:
                frame.obs.hand[i, card.index] = 1
            played = [card.index + 1 for _, card in self.trick]
            extras = [self.phase == "lead", self.last_winner is player, len(player.taken)]
            frame.obs.table[i] = played + [0] * (3 - len(played)) + extras
        frame.active[self.turn] = True
        for card in self.players[self.turn].legal():
            frame.action_mask[self.turn, card.index] = True

    def scripted(self, actions):
        legal = self.players[self.turn].legal()
        actions[self.turn] = min(legal, key=lambda card: VALUES[card.rank]).index if legal else 0

    def draw(self):
        self.players[0].hand.clear()  # which must not change the game
        return np.full((4, 4, 3), len(self.trick), np.uint8)

    def swap_hands(self, first, second):
        a, b = self.players[first], self.players[second]
        a.hand, b.hand = b.hand, a.hand
        return a.table is self and self.deck.rng is self.rng


class Side(enum.Enum):
    BUY = 1
    SELL = -1


@dataclass(order=True)
class Order:
    priority: tuple
    owner: "Trader" = field(compare=False)
    price: float = field(compare=False)
    size: int = field(default=1, compare=False)


@dataclass
class Trader:
    cash: float = 100
    stock: dict = field(default_factory=lambda: {"wood": 5, "stone": 5})
    fills: deque = field(default_factory=lambda: deque(maxlen=4))


class Market(JitGame):
    GOODS = ("wood", "stone")

    def setup(self, traders=3, config=None):
        self.config = {"rate": 1.5, "fee": 0.01, "depth": 6, **(config or {})}
        self.count = traders
        names = [f"trader_{i}" for i in range(traders)]
        return Spec(
            names, Box(-1e4, 1e4, (7,), np.float64), MultiDiscrete([2, 2, 5]), max_episode_steps=20
        )

    def reset(self):
        self.traders = [Trader() for _ in range(self.count)]
        self.books = {(good, side): [] for good in self.GOODS for side in Side}
        self.volume, self.prices = Counter(), defaultdict(list)
        self.clock = 0

    def submit(self, trader, good, side, price):
        self.clock += 1
        other = self.books[good, Side(-side.value)]
        if other and side.value * (price - other[0].price) >= 0:
            best = heapq.heappop(other)
            buyer, seller = (trader, best.owner) if side is Side.BUY else (best.owner, trader)
            for party, sign in [(buyer, 1), (seller, -1)]:
                party.cash -= sign * best.price + self.config["fee"]
                party.stock[good] += sign
                party.fills.append(best.price)
            self.volume[good] += 1
            self.prices[good].append(best.price)
        elif len(book := self.books[good, side]) < self.config["depth"]:
            heapq.heappush(book, Order((-side.value * price, self.clock), trader, price))

    def step(self, actions, outcome):
        before = [trader.cash for trader in self.traders]
        for i in self.rng.permutation(self.count):
            good, side, level = actions[i]
            self.submit(self.traders[i], self.GOODS[good], list(Side)[side], 8 + level)
        for _ in range(self.rng.poisson(self.config["rate"])):
            price = round(10 + self.rng.exponential(2.0) - 2, 1)
            self.submit(Trader(), self.rng.choice(self.GOODS), self.rng.choice(list(Side)), price)
        outcome.reward[:] = [trader.cash - old for trader, old in zip(self.traders, before)]

    def observe(self, frame):
        last = {good: np.mean(self.prices.get(good, [10])[-3:]) for good in self.GOODS}
        for i, trader in enumerate(self.traders):
            recent = sum(trader.fills) / len(trader.fills) if trader.fills else 0
            frame.obs[i] = [
                trader.cash,
                *trader.stock.values(),
                *last.values(),
                recent,
                self.volume["wood"],
            ]


class Entity:
    speed = 0.0

    def __init__(self, position):
        self.position, self.velocity = position, np.zeros(2)
        self.alive = True

    def distance(self, other):
        return np.linalg.norm(self.position - other.position)

    def advance(self, world):
        self.position += self.velocity * world.dt
        self.position = np.clip(self.position, -world.size, world.size)


class Hunter(Entity):
    speed = 2.0

    def __init__(self, position):
        super().__init__(position)
        self.cooldown, self.meals = 0, set()


class Rabbit(Entity):
    speed = 1.0
    born = 0

    def advance(self, world):
        threat = min(world.hunters, key=self.distance)
        away = self.position - threat.position
        self.velocity = self.speed * away / (np.linalg.norm(away) + 1e-6)
        super().advance(world)


class World:
    def __init__(self, size, dt=0.25):
        self.size, self.dt = size, dt
        self.hunters, self.rabbits = [], []

    @property
    def entities(self):
        return self.hunters + self.rabbits


class Meadow(JitGame):
    def setup(self, hunters=2, size=2.0):
        self.world, self.count, self.births = World(size), hunters, 0
        self.trodden = np.zeros((4, 4), np.int32)
        names = [f"hunter_{i}" for i in range(hunters)]
        return Spec(names, Box(-99, 99, (9,)), Discrete(8), max_episode_steps=25)

    def somewhere(self):
        return self.rng.uniform(-self.world.size, self.world.size, size=2)

    def reset(self):
        self.world.hunters = [Hunter(self.somewhere()) for _ in range(self.count)]
        self.world.rabbits = [Rabbit(self.somewhere()) for _ in range(4)]
        self.trodden = np.zeros_like(self.trodden)

    def step(self, actions, outcome):
        world = self.world
        for hunter, action in zip(world.hunters, actions):
            angle = action * math.pi / 4
            hunter.velocity = hunter.speed * np.array([math.cos(angle), math.sin(angle)])
        for entity in world.entities:
            entity.advance(world)
            self.trodden[tuple(np.minimum((entity.position + 2).astype(int), 3))] += 1
        for i, hunter in enumerate(world.hunters):
            hunter.cooldown = max(0, hunter.cooldown - 1)
            for rabbit in world.rabbits:
                if rabbit.alive and not hunter.cooldown and hunter.distance(rabbit) < 0.8:
                    rabbit.alive, hunter.cooldown = False, 2
                    hunter.meals.add(rabbit.born)
                    outcome.reward[i] += 1
        world.rabbits = [rabbit for rabbit in world.rabbits if rabbit.alive]
        if self.rng.random() < 0.2:
            self.births += 1
            world.rabbits.append(rabbit := Rabbit(self.somewhere()))
            rabbit.born = self.births
        return not world.rabbits

    def observe(self, frame):
        for i, hunter in enumerate(self.world.hunters):
            near = sorted(self.world.rabbits, key=hunter.distance)[:2]
            gaps = [rabbit.position - hunter.position for rabbit in near]
            gaps += [np.zeros(2)] * (2 - len(gaps))
            extras = [hunter.cooldown, len(hunter.meals), self.trodden.max()]
            frame.obs[i] = np.concatenate([hunter.position, *gaps, extras])
