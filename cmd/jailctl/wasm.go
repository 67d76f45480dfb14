package main

import "github.com/jail/jail/nsjail/engine/wasm"

func init() { jobs["wasm"] = wasm.Run }
