//go:build !cgo

package scan

import "errors"

func lowerPython(string) (*node, error) {
	return nil, errors.New("this jailctl was built without cgo and cannot parse Python; build it with make, or with CGO_ENABLED=1 and a C compiler")
}
