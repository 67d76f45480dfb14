package allowlist

import (
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/mod/semver"
)

// addPNPMLock reads the keys of pnpm-lock.yaml's packages: /NAME/VERSION_PEERS
// in version 5, /NAME@VERSION(PEERS) in 6, and NAME@VERSION in 9.
func (s *Set) addPNPMLock(document *yaml.Node) error {
	isOld := strings.HasPrefix(field(document, "lockfileVersion").Value, "5")
	for key, entry := range pairs(field(document, "packages")) {
		key, _, _ = strings.Cut(strings.TrimPrefix(key, "/"), "(")
		name, version := cutNPMName(key)
		if slash := strings.LastIndexByte(key, '/'); isOld && slash > 0 {
			name = key[:slash]
			version, _, _ = strings.Cut(key[slash+1:], "_")
		}
		resolution := field(entry, "resolution")
		tarball := field(resolution, "tarball").Value
		var err error
		// Only what is not from the registry has a type, or a name apart from its key.
		if semver.IsValid("v"+version) && field(resolution, "type").Value == "" && field(entry, "name").Value == "" {
			err = s.addNPM(name, version, tarball)
		} else {
			err = s.addNPMURL(tarball)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
