package option

// Label names an option in a message. One with no flag is set by a job's field, or through the library.
func (o *Option) Label() string {
	if o.Group == "" {
		return `"` + o.Name + `" (Policy.` + o.Field + ")"
	}
	return "--" + o.Name
}
