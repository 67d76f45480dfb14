package transfer

func (t *Trees) readIgnoreRules() error { return nil }
