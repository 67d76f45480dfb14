package plan

// Note adds a line for --plan.
func (b *Builder) Note(note string) { b.Notes = append(b.Notes, note) }

// Warn tells the caller, once, of a protection that is weaker than they would expect.
func (b *Builder) Warn(warning string) { b.Warnings = AppendNew(b.Warnings, warning) }

// Unconfine lists, once, something that the layers leave open.
func (b *Builder) Unconfine(what string) { b.Unconfined = AppendNew(b.Unconfined, what) }
