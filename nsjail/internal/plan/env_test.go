package plan

import (
	"slices"
	"strings"
	"testing"
)

func TestVariablesAreBounded(t *testing.T) {
	err := new(Builder).AddCallerEnv(slices.Repeat([]string{"A=1"}, maxVariables+1))
	if err == nil || !strings.Contains(err.Error(), "the limit is 5000") {
		t.Errorf("got %v", err)
	}
}
