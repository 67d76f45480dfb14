package main

import "github.com/jail/jail/nsjail/egress"

func init() { jobs["gateway"] = egress.Job }
