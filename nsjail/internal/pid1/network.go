package pid1

import (
	"errors"

	"github.com/jail/jail/nsjail/internal/wire"
)

// openNetwork makes the sockets that the gateway serves. Call sent once they are on their way.
func openNetwork(*wire.Network) (ready *wire.NetworkReady, sent func(), err error) {
	return nil, nil, errors.ErrUnsupported
}
