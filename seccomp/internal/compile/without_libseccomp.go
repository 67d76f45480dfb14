//go:build !libseccomp || !cgo

package compile

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/policy"
)

// Available says why this build cannot compile, and how to get one that can.
func Available() error {
	return errors.New("this build has no libseccomp to compile seccomp profiles with: " +
		"install libseccomp-dev, then run `make build`, or build with cgo and `-tags libseccomp`")
}

func numberFilter(map[uint32]policy.Action, policy.Action) ([]unix.SockFilter, error) {
	return nil, Available()
}

func testFilter(policy.Test) ([]unix.SockFilter, error) { return nil, Available() }
