package main

import "github.com/jail/jail/cmd/internal/gvisor"

func init() {
	jobs["gvisor"] = gvisor.Monitor
}
