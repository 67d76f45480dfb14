package nsjail

import "errors"

func (d *draft) resolveCaches() error { return errors.New("--cache is not available in this build") }
