// Package option is the one table of what a policy can ask for. The command
// line, policy files, the log, sessions and isolation levels all read it.
//
// It reaches the fields of an nsjail.Policy by reflection, because nsjail
// imports this package. Each "policy" argument is a *nsjail.Policy.
//
// It is not an API, and may change in any release. Use package nsjail.
package option

import (
	"iter"
	"reflect"
)

// An Option is one field of a policy.
type Option struct {
	// Field is its name in the policy, and Name its flag and its key in the log.
	Field, Name string
	Kind        Kind
	// Needs is what a backend must offer. No backend offers the zero value, so a row that omits it is refused.
	Needs Features
	// PerCommand lets one command of a session set it. Otherwise it is refused there.
	PerCommand bool
	// Neutral is a value that asks for no more than the zero value does.
	Neutral string
	Path    PathUse
	// Keywords are its fixed values. Any other is a path if it has a Path, and otherwise a mistake.
	Keywords []string
	Log      LogForm

	// Group is its section in --help, and is empty if it has no flag.
	Group, Short string
	// Value names its argument in --help, and is empty for a switch.
	Value, Help string
}

// In returns an option's field in a policy. It can be set.
func (o *Option) In(policy any) reflect.Value {
	return reflect.ValueOf(policy).Elem().FieldByName(o.Field)
}

// Used yields the options that a policy sets, in the table's order.
func Used(policy any) iter.Seq[*Option] {
	return func(yield func(*Option) bool) {
		for i := range Table {
			o := &Table[i]
			field := o.In(policy)
			unset := field.IsZero()
			switch field.Kind() {
			case reflect.Slice, reflect.Map:
				unset = field.Len() == 0
			case reflect.String:
				unset = unset || field.String() == o.Neutral
			}
			if !unset && !yield(o) {
				return
			}
		}
	}
}

// Unsupported returns the first option of a policy that needs more than a backend offers, or nil.
func Unsupported(policy any, offered Features) *Option {
	for o := range Used(policy) {
		if o.Needs == 0 || o.Needs&^offered != 0 {
			return o
		}
	}
	return nil
}
