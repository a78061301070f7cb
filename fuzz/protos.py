"""Mutating a protocol buffer field by field, so that most inputs get past the parser and reach the importer."""

import random

import atheris
from google.protobuf.message import DecodeError, Message

NUMBERS = [-2, -1, 0, 1, 2, 3, 7, 1 << 20, (1 << 31) - 1]


def places(message):
    """Each message, field and key or position that holds something, with what it holds."""
    for field, value in message.ListFields():
        keys = list(value) if hasattr(value, "keys") else range(len(value)) if field.is_repeated else [None]
        for key in keys:
            item = value if key is None else value[key]
            yield message, field, key, item
            if isinstance(item, Message):
                yield from places(item)


def edit(message, rng):
    spots = list(places(message))
    parent, field, key, item = rng.choice(spots)
    donor = rng.choice([spot[3] for spot in spots if spot[1] is field])
    if rng.random() < 0.2:
        return parent.ClearField(field.name) if key is None else getattr(parent, field.name).__delitem__(key)
    if isinstance(item, Message):
        return item.ParseFromString(donor.SerializeToString())
    if type(item) is int and rng.random() < 0.7:
        donor = rng.choice(NUMBERS)
    return setattr(parent, field.name, donor) if key is None else getattr(parent, field.name).__setitem__(key, donor)


def mutator(kind):
    def mutate(data, longest, seed):
        rng, message = random.Random(seed), kind()
        if rng.random() < 0.2:
            return atheris.Mutate(data, longest)
        try:
            message.ParseFromString(data)
            edit(message, rng)
        except (DecodeError, IndexError, TypeError, ValueError):  # not a message, an empty one, or an unfit value
            return atheris.Mutate(data, longest)
        return message.SerializeToString()[:longest]

    return mutate
