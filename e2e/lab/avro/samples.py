"""A schema with nearly every Avro type, and values for it."""

import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

START = datetime(2026, 1, 2, 3, 4, 5, 678000, UTC)

USER = {
    "type": "record",
    "name": "shop.User",
    "fields": [
        {"name": "name", "type": "string"},
        {"name": "boss", "type": ["null", "shop.User"], "default": None},
    ],
}


def schema(user: object) -> dict[str, Any]:
    """`user` is USER, or its name."""
    types = {
        "number": "int",
        "big": "long",
        "ratio": "double",
        "half": "float",
        "flag": "boolean",
        "text": "string",
        "raw": "bytes",
        "hash": {"type": "fixed", "name": "Hash", "size": 2},
        "level": {"type": "enum", "name": "Level", "symbols": ["LOW", "HIGH"]},
        "tags": {"type": "array", "items": ["null", "string", "long"]},
        "counts": {"type": "map", "values": "int"},
        "user": ["null", user],
        "millis": {"type": "long", "logicalType": "timestamp-millis"},
        "micros": {"type": "long", "logicalType": "timestamp-micros"},
        "day": {"type": "int", "logicalType": "date"},
        "clock": {"type": "int", "logicalType": "time-millis"},
        "uuid": {"type": "string", "logicalType": "uuid"},
        "price": {
            "type": "bytes",
            "logicalType": "decimal",
            "precision": 20,
            "scale": 2,
        },
    }
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    return {"type": "record", "name": "shop.Order", "fields": fields}


def value(number: int) -> dict[str, Any]:
    """The first is plain, and the tests know it. The others stray from it at random."""
    rng = random.Random(number)

    def stray(bits: int) -> int:
        return number and rng.randrange(-(2**bits), 2**bits) >> rng.randrange(bits)

    return {
        "number": number,
        "big": stray(63),
        "ratio": 0.1 + stray(60) / 7,
        "half": 0.5 + stray(20),
        "flag": number % 2 == 0,
        "text": 'é "\n😀' * (1 + number % 40),
        "raw": b"\xff\x00" + rng.randbytes(number % 7),
        "hash": b"ab",
        "level": ["HIGH", "LOW"][number % 2],
        "tags": [None, "7", 7][number % 4 :],
        "counts": {"a.b": stray(31)},
        "user": None
        if number % 3
        else {"name": "a", "boss": {"name": "b", "boss": None}},
        "millis": START + timedelta(milliseconds=stray(42)),
        "micros": START + timedelta(microseconds=9 + stray(50)),
        "day": date(1969, 12, 31) + timedelta(days=stray(16)),
        "clock": time(1, 2, 3, 1000 * (number % 1000)),
        "uuid": UUID(int=abs(stray(127)) + 1),
        "price": Decimal(stray(63) - 128).scaleb(-2),
    }
