package nsjail

import (
	"fmt"
	"os"
	"path"
	"slices"
	"sync"

	"github.com/jail/jail/nsjail/internal/logfile"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
)

const (
	auditOff = "off"
)

var warmEncoder sync.Once

func (s *spec) resolveAudit() error {
	if s.policy.Audit == auditOff {
		return nil
	}
	if name, err := logPath(s.policy.Audit); err == nil {
		s.notes = append(s.notes, "the run is logged to "+name)
	}
	s.onPrepare = append(s.onPrepare, (*run).logStart)
	return nil
}

func logPath(audit string) (string, error) {
	if audit != "" {
		return hostPath(audit)
	}
	dir, err := state.Log.Path()
	return path.Join(dir, state.LogName), err
}

// resolveLog returns the file that opening an absolute path would reach or create.
// open(2) follows a dangling link, and creates its target.
func resolveLog(name string) string {
	for range rootfs.LinksTo(name) {
		name = resolveLoosely(name)
		target, err := os.Readlink(name)
		if err != nil {
			break
		} else if !path.IsAbs(target) {
			target = path.Join(path.Dir(name), target)
		}
		name = target
	}
	return resolveLoosely(name)
}

// logStart records the run's start, and arranges for the other records.
func (r *run) logStart() error { return r.logFailed(r.openLog()) }

// logFailed refuses the run only for a log that the caller named.
func (r *run) logFailed(err error) error {
	if err == nil {
		return nil
	} else if r.cmd.Policy.Audit == "" {
		r.report("this run is not logged: " + err.Error() + " (or pass --audit off)")
		return nil
	}
	return fmt.Errorf("--audit: %w; name a file that you can write, or pass --audit off", err)
}

// logRefusal records a run that was refused before logStart.
func (r *run) logRefusal() {
	if r.cmd.Policy.Audit != auditOff {
		_ = r.openLog() // the refusal is the news
	}
}

func (r *run) openLog() error {
	name, err := logPath(r.cmd.Policy.Audit)
	if err == nil && r.cmd.Policy.Audit == "" {
		_, err = state.Log.Make()
	}
	if err != nil {
		return err
	}
	inShare := false
	if r.spec != nil && len(r.shares) > 0 {
		if link := r.alterableLink(name); link != "" {
			return fmt.Errorf("the path to %s has the link %s, which the program could change", name, link)
		}
		places := r.shownAt(resolveLog(name))
		if inShare = len(places) > 0; r.setup.Bare && slices.ContainsFunc(places, r.writesThrough) {
			return fmt.Errorf("%s is in a writable share, where it takes namespaces to protect it", name)
		}
	}
	log, err := logfile.Open(name, r.result.ID, inShare)
	if err != nil {
		return err
	}
	start := encodeRecord(r.startRecord())
	if err := log.Append(start); err != nil {
		log.Close()
		return err
	}
	if r.spec != nil && len(r.files.inputs) > 0 {
		// Last of the hooks, when the copies have been made.
		r.onReady = append(r.onReady, func(r *run) error {
			inputs := encodeRecord(r.inputsRecord())
			start = append(start, inputs...)
			return r.logFailed(log.Append(inputs))
		})
	}
	// The first use of a type is slow, so let that be while the program runs.
	warmEncoder.Do(func() { go encodeLine(&endRecord{}) })
	r.atClose(func() {
		defer log.Close()
		if err := log.Finish(start, encodeRecord(r.endRecord())); err != nil {
			r.report("the end of this run is not logged: " + err.Error())
		}
	})
	return nil
}

// alterableLink returns a link, on the way to an absolute path, that lies in a writable share.
func (s *spec) alterableLink(name string) string {
	if s.writesToHost() {
		for _, link := range rootfs.LinksTo(name) {
			if slices.ContainsFunc(s.shownAt(link.Path), s.writesThrough) {
				return link.Path
			}
		}
	}
	return ""
}

// logFiles lists the resolved paths of the log, which may be yet to come, and of its older parts.
func (s *spec) logFiles() (files []string) {
	name, err := logPath(s.policy.Audit)
	if err != nil || s.policy.Audit == auditOff {
		return nil
	}
	for i, part := range logfile.Parts(resolveLog(name)) {
		if info, err := os.Lstat(part); err == nil && info.Mode().IsRegular() || i == 0 && os.IsNotExist(err) {
			files = append(files, part)
		}
	}
	return files
}

// protectLog keeps the log from a program whose shares hold it.
func (s *spec) protectLog() error {
	if len(s.shares) == 0 {
		return nil
	}
	planned := s.logFiles()
	if len(planned) == 0 || len(s.shownAt(planned[0])) == 0 {
		return nil
	}
	if s.setup.Bare { // openLog refuses a writable share
		if !s.policy.AllowSecrets {
			s.unconfine("the log " + planned[0] + " can be read in its share")
		}
		return nil
	}
	if parts := logfile.Parts(planned[0]); logfile.Full(planned[0]) && len(planned) < len(parts) {
		planned = parts[:len(planned)+1] // opening it will rotate it
	}
	mounts := s.shieldLog(planned)

	// Another run may rotate the log before this one holds it, and the default log may fail to open.
	// A part that was not foreseen would be exposed, and one that is absent cannot be mounted on.
	s.onPrepare = append(s.onPrepare, func(r *run) error {
		present := slices.DeleteFunc(r.logFiles(), func(name string) bool { return !exists(name) })
		if !slices.Equal(present, planned) {
			// The writable ones hold the folders above the log in place, and would not be added twice.
			r.setup.Root.Entries = slices.DeleteFunc(r.setup.Root.Entries, func(entry rootfs.Entry) bool { return !entry.Writable && slices.Contains(mounts, entry) })
			r.shieldLog(present)
		}
		return nil
	})
	return nil
}

// shieldLog hides the log's files or makes them read-only, and returns the mounts that this adds.
func (s *spec) shieldLog(files []string) []rootfs.Entry {
	before := len(s.setup.Root.Entries)
	for _, file := range files {
		for _, place := range s.shownAt(file) {
			if s.policy.AllowSecrets {
				s.pin(place)
			} else {
				s.hide(place)
			}
		}
	}
	return slices.Clone(s.setup.Root.Entries[before:])
}
