package main

import "github.com/jail/jail/cmd/internal/wasm"

func init() { jobs["wasm"] = wasm.Run }
