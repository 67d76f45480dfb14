package kept

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/workspace"
)

// The files of a pending run. Its supervisor holds a lock on the folder, and
// its PID 1 one on the cut log, for as long as each lives.
const (
	// LayersName is the folder that the program writes to.
	LayersName = "layers"
	// runName appears before the program starts, so a folder without it holds no work.
	runName      = "run.json"
	baselineName = "baseline.json"
	cutLogName   = "cuts.jsonl"
	// reserveName takes up space that is freed for an apply's own records on a full disk.
	reserveName = "reserve"
)

const (
	cutLogReserve = 8 << 10
	reserveBytes  = 64 << 10
)

// A Pending is a run whose changes still lie in its layers.
type Pending struct {
	Dir, Layers, CutLog *os.File
}

// mayHaveChanges reports whether a pending folder may have the only copy of a run's changes, and
// errs towards yes. If they are stored too, the run was killed while it removed the folder.
func mayHaveChanges(dir string) bool {
	if _, err := os.Lstat(path.Join(dir, "../..", state.Kept.Name, path.Base(dir))); err == nil {
		return false
	}
	_, err := os.Lstat(path.Join(dir, runName))
	return !errors.Is(err, os.ErrNotExist)
}

// Begin makes the folder of a run that is about to start.
func Begin(id string) (*Pending, error) {
	dir, release, err := Claim(state.Pending, id)
	if err != nil {
		return nil, err
	}
	p := &Pending{Dir: dir}
	if err = os.Mkdir(p.file(LayersName), 0o700); err == nil {
		err = p.open(os.O_CREATE)
	}
	if err != nil {
		p.Close()
		release()
		return nil, err
	}
	// Both only help on a disk that fills later.
	_ = unix.Fallocate(int(p.CutLog.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, cutLogReserve)
	if reserve, err := os.Create(p.file(reserveName)); err == nil {
		_ = unix.Fallocate(int(reserve.Fd()), 0, 0, reserveBytes)
		reserve.Close()
	}
	return p, nil
}

func (p *Pending) file(name string) string { return path.Join(p.Dir.Name(), name) }

func (p *Pending) open(create int) (err error) {
	if p.Layers, err = os.Open(p.file(LayersName)); err != nil {
		return err
	}
	if p.CutLog, err = os.OpenFile(p.file(cutLogName), os.O_RDWR|os.O_APPEND|create, 0o600); err != nil {
		return err
	}
	// PID 1 outlives a killed supervisor by as long as it takes to end the program.
	return lockWithin(p.CutLog, pid1ExitTimeout)
}

// Record says how to read the layers. It must come before the program can write to them.
func (p *Pending) Record(run *workspace.Run) error { return p.write(runName, run.Write) }

// RecordBaselines may fail, at the cost of a needless conflict.
func (p *Pending) RecordBaselines(run *workspace.Run) { _ = p.write(baselineName, run.WriteBaselines) }

func (p *Pending) write(name string, content func(io.Writer) error) error {
	return workspace.ReplaceFile(p.file(name), p.file(name+".new"), false, content)
}

// FreeReserve frees the reserved space.
func (p *Pending) FreeReserve() { os.Remove(p.file(reserveName)) }

// Close unlocks the folder, and does not remove it.
func (p *Pending) Close() {
	p.CutLog.Close()
	p.Layers.Close()
	p.Dir.Close()
}

// Errors of [Lock] and [Pending.Resume].
var (
	ErrBusy     = errors.New("it is still running, or its changes are in use")
	ErrNeverRan = errors.New("its program never started")
)

// These bound the wait for a killed supervisor, and then for its PID 1, to be gone.
const (
	supervisorExitTimeout = 500 * time.Millisecond
	pid1ExitTimeout       = 10 * time.Second
)

func lockWithin(file *os.File, timeout time.Duration) error {
	for began := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != unix.EWOULDBLOCK {
			return err
		} else if time.Since(began) > timeout {
			return ErrBusy
		}
	}
}

// Lock takes over the folder of a run whose supervisor has gone.
func Lock(dir string) (p *Pending, err error) {
	p = new(Pending)
	if p.Dir, err = os.Open(dir); err != nil {
		return nil, err
	}
	if err := lockWithin(p.Dir, supervisorExitTimeout); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Resume reads a locked folder's run.
func (p *Pending) Resume() (*workspace.Run, error) {
	record, err := os.Open(p.file(runName))
	if errors.Is(err, os.ErrNotExist) {
		return nil, ErrNeverRan
	} else if err != nil {
		return nil, err
	}
	defer record.Close()
	if err := p.open(0); err != nil {
		return nil, err
	}
	run, err := workspace.ReadRun(bufio.NewReader(record), p.Layers)
	if err != nil {
		return nil, err
	}
	if baselines, err := os.Open(p.file(baselineName)); err == nil {
		run.ReadBaselines(baselines)
		baselines.Close()
	}
	run.CutLog = p.CutLog
	return run, nil
}
