package gateway

import (
	"regexp"
	"testing"
)

// The keys are made up.
func TestAStandInHasItsKeysFormAndNoMore(t *testing.T) {
	for key, form := range map[string]string{
		"sk-ant-api03-made_up-0123456789":      `sk-ant-api03-[0-9A-Za-z]{18}`,
		"sk-canary-secret":                     `sk-[0-9A-Za-z]{13}`,
		"ghp_abc":                              `[0-9A-Za-z]{7}`,
		"AKIAMADEUPMADEUP0000":                 `AKIA[0-9A-Z]{16}`,
		"01234567-89ab-cdef-0123-456789abcdef": `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`,
		"eyJmade.up.token":                     `eyJ\w{4}\.\w{2}\.\w{5}`,
	} {
		if standIn := standInFor(key); !regexp.MustCompile("^"+form+"$").MatchString(standIn) || standIn == key || standIn == standInFor(key) {
			t.Errorf("%s has the stand-in %s", key, standIn)
		}
	}
}
