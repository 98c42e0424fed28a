"""Reads and writes Avro on Kafka with fastavro and Confluent's client, beside a registry.

Usage: peer.sh BROKERS. Each line of standard input is a JSON list of a method of Peer and its
arguments, and is answered with a line of JSON.
"""

import io
import json
import sys
from typing import Any

import fastavro
import samples
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from registry import Registry

PATIENCE_SECONDS = 90
WHOLE_SCHEMA = samples.schema(samples.USER)


class Peer:
    """With `is_framed`, records have the registry's wire format."""

    def __init__(self, brokers: str) -> None:
        self.kafka = {"bootstrap.servers": brokers}
        self.registry = Registry()
        self.client = SchemaRegistryClient({"url": self.registry.url})

    def settings(self, is_framed: bool) -> dict[str, Any]:
        """The agent's `avro` for the samples."""
        if is_framed:
            return {"registry": {"url": self.registry.url}}
        return {"schema": json.dumps(WHOLE_SCHEMA)}

    def register_samples(self, topic: str) -> int:
        return self.client.register_schema(f"{topic}-value", self.referring_schema())

    def referring_schema(self) -> Schema:
        self.client.register_schema(
            "shop/user", Schema(json.dumps(samples.USER), "AVRO")
        )
        references = [SchemaReference("shop.User", "shop/user", 1)]
        return Schema(json.dumps(samples.schema("shop.User")), "AVRO", references)

    def write_samples(self, topic: str, is_framed: bool, count: int) -> None:
        """A record that is cut short goes first."""
        values = [samples.value(number) for number in range(count)]
        if is_framed:
            serializer = AvroSerializer(self.client, self.referring_schema())
            context = SerializationContext(topic, MessageField.VALUE)
            records = [serializer(value, context) for value in values]
        else:
            records = [write_plain(value) for value in values]
        producer = Producer(self.kafka | {"enable.idempotence": True})
        for record in [records[0][:-1], *records]:
            producer.produce(topic, record, partition=0)
        assert producer.flush(PATIENCE_SECONDS) == 0

    def check_samples(self, topic: str, is_framed: bool, count: int) -> None:
        for number, value in enumerate(self.read(topic, is_framed, count)):
            assert value == samples.value(number), (value, samples.value(number))

    def read(self, topic: str, is_framed: bool, count: int) -> list[Any]:
        consumer = Consumer(
            self.kafka | {"group.id": "peer", "enable.auto.commit": False}
        )
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        messages = consumer.consume(count, PATIENCE_SECONDS)
        _, end = consumer.get_watermark_offsets(
            TopicPartition(topic, 0), PATIENCE_SECONDS
        )
        consumer.close()
        assert len(messages) == end == count, (len(messages), end)
        if not is_framed:
            return [read_plain(message.value()) for message in messages]
        deserializer = AvroDeserializer(self.client)
        context = SerializationContext(topic, MessageField.VALUE)
        return [deserializer(message.value(), context) for message in messages]


def write_plain(value: dict[str, Any]) -> bytes:
    record = io.BytesIO()
    fastavro.schemaless_writer(record, WHOLE_SCHEMA, value)
    return record.getvalue()


def read_plain(record: bytes) -> object:
    stream = io.BytesIO(record)
    value = fastavro.schemaless_reader(stream, WHOLE_SCHEMA)
    assert stream.read() == b""
    return value


if __name__ == "__main__":
    peer = Peer(sys.argv[1])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(peer, method)(*arguments), default=str), flush=True)
