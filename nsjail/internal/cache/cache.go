// Package cache keeps the folders of --cache between runs.
package cache

// A Set is the caches of one sandbox.
type Set struct{}
