package nsjail

import (
	"slices"
	"strings"
	"testing"
)

func TestTheLibraryBoundsVariablesToo(t *testing.T) {
	s := &spec{policy: &Policy{Env: slices.Repeat([]string{"A=1"}, maxVariables+1)}}
	if err := s.resolveEnv(); err == nil || !strings.Contains(err.Error(), "the limit is 5000") {
		t.Errorf("got %v", err)
	}
}
