package state

// The folders of the microVM level.
var (
	Kernels         = Folder{Data, "kernels"}
	UnpackedKernels = Folder{Cache, "unpacked-kernels"} // made from those that the host has installed
)
