package vmm

func readCounter() uint64 { panic("the microVM level is refused on arm64 before any driver runs") }
