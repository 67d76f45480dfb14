package vmm

func readCounter() uint64
