package nsjail

import "errors"

func (d *draft) checkIgnoring() error {
	return errors.New("--gitignore and --exclude are not available in this build")
}
