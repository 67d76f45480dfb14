package wire

// Network asks for sockets in the room's network namespace.
type Network struct{}

// NetworkReady holds those sockets.
type NetworkReady struct{}
