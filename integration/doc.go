// Package integration tests the jail command from outside, on the real kernel, as root and as an
// ordinary user. Its subfolders test further features with the same harness, whose package
// comment (go doc ./integration/internal/harness) says how to write a case.
package integration
