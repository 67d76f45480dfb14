package option

import (
	"reflect"
	"slices"
	"strings"
)

// EachPath calls visit with each host path in a policy, which visit may change.
func EachPath(policy any, visit func(o *Option, path *string)) {
	for o := range Used(policy) {
		if o.Path == 0 {
			continue
		}
		one := func(field reflect.Value) {
			if o.Kind == Shares {
				field = field.FieldByName("Source")
			}
			name := field.Addr().Interface().(*string)
			if *name != "" && !slices.Contains(o.Keywords, *name) && (o.Path != Program || strings.Contains(*name, "/")) {
				visit(o, name)
			}
		}
		if field := o.In(policy); field.Kind() == reflect.Slice {
			for _, item := range field.Seq2() {
				one(item)
			}
		} else {
			one(field)
		}
	}
}
