package workspace

import "os"

// A Tree is a host file or folder, and the sandbox's version of it.
type Tree struct {
	// Source is absolute and passes through no link.
	Source string
	// The sandbox's version is at Path beneath Base. After [Tree.Copy] it is a
	// whole copy, and otherwise an overlay's upper layer.
	Base *os.File
	Path string
	// Skip holds the paths, relative to Source, that are neither copied nor compared.
	Skip map[string]bool
	// Hidden are the host paths among those that a copy leaves free for the program to write.
	Hidden []string

	// copied is what Copy read, by relative path.
	copied map[string]*original
}

type original struct {
	*Node
	names []string
}
