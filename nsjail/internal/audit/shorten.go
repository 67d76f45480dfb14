package audit

import (
	"maps"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/jail/jail/nsjail/state"
)

const (
	// maxRecordBytes bounds a line of the log, so that a few large runs cannot push the others out.
	maxRecordBytes = 128 << 10
	// In a record that must be cut, no list or text is left longer than these.
	maxListBytes = maxRecordBytes - 8<<10
	maxTextBytes = 16 << 10
	cutMark      = "…"
)

// shorten returns a line of at most maxRecordBytes for a record whose own line is longer, and counts the cuts in
// the record's omissions. It goes by reflection so that a field added to Policy or Result is bounded too.
func shorten(record any, omissions *state.Omissions, line []byte) []byte {
	cutByCaller := omissions.Omitted
	for listBytes := maxListBytes; len(line) > maxRecordBytes && listBytes > 0; listBytes /= 2 {
		*omissions = state.Omissions{Omitted: map[string]int{}, OmittedBytes: map[string]int{}}
		maps.Copy(omissions.Omitted, cutByCaller)
		c := &cutter{listBytes, min(listBytes/2, maxTextBytes), *omissions}
		line = encodeLine(c.cut(reflect.ValueOf(record).Elem(), "").Interface())
	}
	return line
}

// A cutter copies a value with its lists and texts shortened. The original,
// which the caller's Result shares, stays whole.
type cutter struct {
	listBytes, textBytes int
	state.Omissions
}

func (c *cutter) cut(value reflect.Value, name string) reflect.Value {
	if value.IsZero() {
		return value
	}
	switch value.Kind() {
	case reflect.String:
		return reflect.ValueOf(c.cutText(value.String(), name)).Convert(value.Type())
	case reflect.Slice:
		return c.cutList(value, name)
	case reflect.Interface:
		return c.cut(value.Elem(), name)
	case reflect.Map: // whose keys are jail's own
		copied := reflect.MakeMap(value.Type())
		for key, item := range value.Seq2() {
			copied.SetMapIndex(key, c.cut(item, fieldName(name, key.String())))
		}
		return copied
	case reflect.Struct:
		copied := reflect.New(value.Type()).Elem()
		copied.Set(value)
		for field, item := range copied.Fields() {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" {
				item.Set(c.cut(item, fieldName(name, key)))
			}
		}
		return copied
	}
	return value
}

// fieldName is a dotted path, in which a result's fields go by their own names.
func fieldName(outer, key string) string {
	if outer == "" || outer == "result" {
		return key
	}
	return outer + "." + key
}

func (c *cutter) cutText(text, name string) string {
	if len(text) <= c.textBytes {
		return text
	}
	end := c.textBytes
	for end > max(c.textBytes-utf8.UTFMax, 0) && !utf8.RuneStart(text[end]) {
		end--
	}
	c.OmittedBytes[name] += len(text) - end
	return text[:end] + cutMark
}

// cutList keeps entries until they fill listBytes. The last may pass it, by no more than its texts allow.
func (c *cutter) cutList(list reflect.Value, name string) reflect.Value {
	kept := reflect.MakeSlice(list.Type(), 0, 0)
	for size := 0; size < c.listBytes && kept.Len() < list.Len(); {
		item := c.cut(list.Index(kept.Len()), name)
		size += len(encodeLine(item.Interface()))
		kept = reflect.Append(kept, item)
	}
	if dropped := list.Len() - kept.Len(); dropped > 0 {
		c.Omitted[name] += dropped
	}
	return kept
}
