// Command amqp-client is the tests' side of RabbitMQ, through the broker's own Go library.
//
//	amqp-client URL
//
// It runs the JSON commands on standard input and prints their results as JSON lines. Exit 0 means
// that the broker has confirmed everything that was published.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

type command struct {
	Op, Queue, Exchange, Key, ID string
	// Appended to Key. Like Body, it is written in base64.
	KeyBytes, Body []byte
	// A queue's arguments, or a message's headers.
	Table   map[string]any
	Seconds int64
}

type client struct {
	channel  *amqp.Channel
	confirms []*amqp.DeferredConfirmation
	out      *json.Encoder
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: amqp-client URL")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(url string) error {
	connection, err := amqp.Dial(url)
	if err != nil {
		return err
	}
	defer connection.Close()
	channel, err := connection.Channel()
	if err != nil {
		return err
	}
	if err := channel.Confirm(false); err != nil {
		return err
	}
	c := client{channel: channel, out: json.NewEncoder(os.Stdout)}
	for in := json.NewDecoder(os.Stdin); ; {
		var next command
		if err := in.Decode(&next); err == io.EOF {
			break
		} else if err != nil {
			return err
		}
		if err := c.do(next); err != nil {
			return err
		}
	}
	for _, confirm := range c.confirms {
		if !confirm.Wait() {
			return errors.New("a message was not confirmed")
		}
	}
	return nil
}

func (c *client) do(next command) (err error) {
	table := field(next.Table).(amqp.Table)
	switch next.Op {
	case "queue":
		_, err = c.channel.QueueDeclare(next.Queue, true, false, false, false, table)
	case "delete":
		_, err = c.channel.QueueDelete(next.Queue, false, false, false)
	case "exchange":
		err = c.channel.ExchangeDeclare(next.Exchange, "topic", true, false, false, false, nil)
	case "bind":
		err = c.channel.QueueBind(next.Queue, next.Key, next.Exchange, false, nil)
	case "publish":
		err = c.publish(next, table)
	case "count", "take":
		err = c.read(next.Queue, next.Op == "take")
	default:
		err = fmt.Errorf("unknown op %q", next.Op)
	}
	return err
}

func (c *client) publish(next command, headers amqp.Table) error {
	message := amqp.Publishing{Body: next.Body, Headers: headers, MessageId: next.ID, DeliveryMode: amqp.Persistent}
	if next.Seconds != 0 {
		message.Timestamp = time.Unix(next.Seconds, 0)
	}
	key := next.Key + string(next.KeyBytes)
	confirm, err := c.channel.PublishWithDeferredConfirm(next.Exchange, key, false, false, message)
	c.confirms = append(c.confirms, confirm)
	return err
}

// read prints how many messages are ready, or removes and prints them.
func (c *client) read(name string, takes bool) error {
	queue, err := c.channel.QueueDeclarePassive(name, true, false, false, false, nil)
	if err != nil {
		return err
	}
	if !takes {
		return c.out.Encode(queue.Messages)
	}
	deliveries, err := c.channel.Consume(name, "", false, false, false, false, nil)
	for left := queue.Messages; left > 0 && err == nil; left-- {
		d, isOpen := <-deliveries
		if !isOpen {
			return errors.New("the channel was closed")
		}
		err = c.out.Encode(map[string]any{
			"body": string(d.Body), "key": d.RoutingKey, "id": d.MessageId,
			"type": d.ContentType, "persistent": d.DeliveryMode == amqp.Persistent,
		})
		if left == 1 && err == nil {
			err = d.Ack(true)
		}
	}
	return err
}

func field(value any) any {
	switch value := value.(type) {
	case map[string]any:
		table := amqp.Table{}
		for name, inner := range value {
			table[name] = field(inner)
		}
		return table
	case float64:
		if whole := int64(value); float64(whole) == value {
			return whole
		}
	}
	return value
}
