package cgroup

import (
	"crypto/rand"
	"io"
	"os"
	"sync"
	"syscall"
	"testing"
)

func TestSweepRemovesOnlyWhatWasAbandoned(t *testing.T) {
	parent, id := needParent(t), rand.Text()
	ours := create(t, parent, Limits{})
	if _, err := parent.Create(ours.name[len(groupPrefix):], Limits{}); err == nil {
		t.Fatal("an id was given out twice")
	}
	unrelated := groupPrefix + id + ".scope"
	must(t, parent.hierarchies[0].mkdir(unrelated))
	defer func() { must(t, parent.hierarchies[0].rmdir(unrelated)) }()

	supervisor := self("supervise", "CGROUP_TEST_ID="+id)
	_, err := supervisor.StdinPipe()
	must(t, err)
	output := startReady(t, supervisor)

	parent.Sweep()
	foreign := self("sweep")
	foreign.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if out, err := foreign.CombinedOutput(); err != nil {
		t.Fatalf("sweep from another pid namespace: %v: %s", err, out)
	}
	if all := len(parent.hierarchies); folders(parent, groupPrefix+id) != all || folders(parent, ours.name) != all {
		t.Fatal("a live group was swept")
	}

	must(t, supervisor.Process.Kill())
	_ = supervisor.Wait()
	parent.Sweep()
	_, err = io.ReadAll(output) // the orphan held it
	must(t, err)
	for try := 0; folders(parent, groupPrefix+id) != 0; try++ { // a loaded machine may need more sweeps
		if try == 20 {
			t.Fatal("the group is still there")
		}
		parent.Sweep()
	}
}

func TestSweepSparesGroupsBeingCreated(t *testing.T) {
	parent := needParent(t)
	done := make(chan struct{})
	var sweeper, makers sync.WaitGroup
	sweeper.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				parent.Sweep()
			}
		}
	})
	for range 4 {
		makers.Go(func() {
			for range 15 {
				g, err := parent.Create(rand.Text(), Limits{MemoryBytes: 1 << 30, CPUs: 1, Pids: 9})
				if err == nil {
					_, err = g.Usage()
					_ = g.Remove()
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	makers.Wait()
	close(done)
	sweeper.Wait()
}

func BenchmarkSweepWith32Live(b *testing.B) {
	parent := needParent(b)
	for range 32 {
		create(b, parent, Limits{})
	}
	for b.Loop() {
		parent.Sweep()
	}
}
