package transfer

// BytesOnDisk is what the layers in the state folder held when they were last measured. It is 0 if they have no limit.
func (t *Trees) BytesOnDisk() int64 {
	if t.disk == nil {
		return 0
	}
	return t.disk.UsedBytes()
}
