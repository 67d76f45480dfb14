// Command launcher says whether it has the entry.
package main

import (
	"fmt"

	"github.com/jail/jail/rootfs/script"
)

func main() { fmt.Print(script.HasEntry("/proc/self/exe")) }
