// Command probe does one thing that a scenario asks. The same source is built
// for Linux and for WASI, so that every level runs the same program.
package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"
)

func main() {
	if err := act(os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

var held [][]byte

func act(verb string, args []string) (err error) {
	number := func() int {
		n, _ := strconv.Atoi(args[0])
		return n
	}
	var data []byte
	switch verb {
	case "exit":
		os.Exit(number())
	case "args":
		fmt.Printf("%q\n", args)
	case "cat":
		_, err = io.Copy(os.Stdout, os.Stdin)
	case "take": // bytes of stdin
		_, err = io.CopyN(os.Stdout, os.Stdin, int64(number()))
	case "both":
		for i := range 3 {
			fmt.Println("out", i)
			fmt.Fprintln(os.Stderr, "err", i)
		}
	case "read":
		data, err = os.ReadFile(args[0])
		fmt.Print(string(data))
	case "write":
		err = os.WriteFile(args[0], []byte(args[1]+"\n"), 0o644)
	case "copy":
		if data, err = os.ReadFile(args[0]); err == nil {
			err = os.WriteFile(args[1], data, 0o644)
		}
	case "fill": // MiB
		err = os.WriteFile("/tmp/fill", make([]byte, number()<<20), 0o644)
	case "env":
		fmt.Println(strings.Join(os.Environ(), "\n"))
	case "dial":
		_, err = net.DialTimeout("tcp", args[0], 10*time.Second)
	case "send": // and end at once
		var conn net.Conn
		if conn, err = net.Dial("tcp", args[0]); err == nil {
			_, err = conn.Write([]byte("last words"))
		}
	case "answer": // one connection, with what it sent in capitals
		err = serve(args[0], 1, func(conn net.Conn) {
			data, _ = io.ReadAll(conn)
			fmt.Fprint(conn, strings.ToUpper(string(data)))
		})
	case "site":
		err = serve(args[0], 100, func(conn net.Conn) {
			_, _ = conn.Read(make([]byte, 4096))
			fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\na page")
		})
	case "sleep":
		fmt.Println("ready")
		time.Sleep(time.Minute)
	case "spin":
		for began := time.Now(); time.Since(began) < time.Minute; {
			continue
		}
	case "hog": // MiB
		for range number() {
			held = append(held, []byte(strings.Repeat("x", 1<<20)))
		}
		time.Sleep(time.Minute)
	case "flood": // KiB
		for range number() {
			fmt.Println(strings.Repeat("y", 1023))
		}
	default:
		err = fmt.Errorf("no verb %q", verb)
	}
	return err
}

func serve(address string, connections int, answer func(net.Conn)) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	for range connections {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		answer(conn)
		conn.Close()
	}
	return nil
}
