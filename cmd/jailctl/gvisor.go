package main

import "github.com/jail/jail/nsjail/engine/gvisor"

func init() {
	jobs["gvisor"] = gvisor.Monitor
}
