// Lumber is a Lumberjack v2 server and client for tests. All of the protocol is Elastic's go-lumber.
//
//	lumber serve [flags] ADDRESS   prints each event as a line of JSON, and then acknowledges it
//	lumber send [flags] ADDRESS    sends each line of JSON on standard input, and prints after
//	                               each window how many events are acknowledged so far
package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"sync"
	"time"

	client "github.com/elastic/go-lumber/client/v2"
	server "github.com/elastic/go-lumber/server/v2"
)

func main() {
	modes := map[string]func([]string) error{"serve": serve, "send": send}
	if len(os.Args) < 2 || modes[os.Args[1]] == nil {
		log.Fatal("usage: lumber serve|send [flags] ADDRESS")
	}
	if err := modes[os.Args[1]](os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func serve(arguments []string) error {
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	delay := flags.Duration("delay", 0, "how long each window takes")
	keepalive := flags.Duration("keepalive", 3*time.Second, "the time between keepalives")
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", flags.Arg(0))
	if err != nil {
		return err
	}
	lumberjack, err := server.NewWithListener(listener, server.Keepalive(*keepalive))
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "listening on", listener.Addr())
	out := bufio.NewWriterSize(os.Stdout, 1<<20)
	encoder := json.NewEncoder(out)
	for batch := range lumberjack.ReceiveChan() {
		time.Sleep(*delay)
		for _, event := range batch.Events {
			if err := encoder.Encode(event); err != nil {
				return err
			}
		}
		if err := out.Flush(); err != nil {
			return err
		}
		batch.ACK()
	}
	return nil
}

func send(arguments []string) error {
	flags := flag.NewFlagSet("send", flag.ExitOnError)
	size := flags.Int("window", 100, "events in a window")
	level := flags.Int("compression", 3, "the zlib level, or 0 for none")
	timeout := flags.Duration("timeout", 30*time.Second, "how long the server may be silent")
	pipelining := flags.Int("pipelining", 0, "windows sent ahead by the asynchronous client, or 0 for the other")
	ca := flags.String("ca", "", "a file with the server's authority, which turns TLS on")
	certificate := flags.String("certificate", "", "a file with the client's certificate")
	key := flags.String("key", "", "a file with its key")
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	connection, err := dial(flags.Arg(0), *ca, *certificate, *key)
	if err != nil {
		return err
	}
	defer connection.Close()
	sender, err := client.NewWithConn(connection, client.CompressionLevel(*level), client.Timeout(*timeout))
	if err != nil {
		return err
	}
	if *pipelining > 0 {
		return sendAhead(sender, *size, *pipelining)
	}
	return sendInTurn(sender, *size)
}

func dial(address, ca, certificate, key string) (net.Conn, error) {
	if ca == "" {
		return net.Dial("tcp", address)
	}
	authority, err := os.ReadFile(ca)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	if !config.RootCAs.AppendCertsFromPEM(authority) {
		return nil, fmt.Errorf("no certificate in %s", ca)
	}
	if certificate != "" {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		if err != nil {
			return nil, err
		}
		// Go would otherwise hold back a certificate of an authority that the server does not name.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &pair, nil
		}
	}
	return tls.Dial("tcp", address, config)
}

func sendInTurn(base *client.Client, size int) error {
	sender, err := client.NewSyncClientWith(base)
	if err != nil {
		return err
	}
	total := 0
	return eachWindow(size, func(window []any) error {
		acknowledged, err := sender.Send(window)
		total += acknowledged
		fmt.Println(total)
		return err
	})
}

func sendAhead(base *client.Client, size, pipelining int) error {
	sender, err := client.NewAsyncClientWith(base, pipelining)
	if err != nil {
		return err
	}
	var unanswered sync.WaitGroup
	total := 0
	// It is called for one window after another, in order.
	answered := func(acknowledged uint32, err error) {
		total += int(acknowledged)
		fmt.Println(total)
		if err != nil {
			log.Fatal(err)
		}
		unanswered.Done()
	}
	defer unanswered.Wait()
	return eachWindow(size, func(window []any) error {
		unanswered.Add(1)
		return sender.Send(answered, window)
	})
}

func eachWindow(size int, send func([]any) error) error {
	in := json.NewDecoder(os.Stdin)
	for {
		window, err := readWindow(in, size)
		if err != nil || len(window) == 0 {
			return err
		}
		if err := send(window); err != nil {
			return err
		}
	}
}

func readWindow(in *json.Decoder, size int) ([]any, error) {
	var window []any
	for len(window) < size {
		var event json.RawMessage
		if err := in.Decode(&event); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		window = append(window, event)
	}
	return window, nil
}
