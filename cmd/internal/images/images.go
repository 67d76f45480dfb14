// Package images fills the image store from folders, archives, registries and builds.
package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/rootfs/image"
)

// The default limits of an image, over all its layers.
const (
	DefaultMaxBytes   = 32 << 30
	DefaultMaxEntries = 2_000_000
)

const progressEvery = 2 * time.Second

// A Job makes one image. If it fails or its context ends, the store is as it was.
type Job struct {
	Context              context.Context
	Store                image.Store
	MaxBytes, MaxEntries int64
	// Tag picks one image from an archive of several.
	Tag string
	// Progress gets a line now and then during long work.
	Progress func(line string)

	step     string
	reported time.Time
}

// tick reports progress when it is due, and fails once the job is interrupted.
func (j *Job) tick(entries, bytes int64) error {
	if j.reported.IsZero() {
		j.reported = time.Now()
	} else if time.Since(j.reported) >= progressEvery {
		j.reported = time.Now()
		j.Progress(fmt.Sprintf("%s%d entries, %d MiB so far", j.step, entries, bytes>>20))
	}
	return j.Context.Err()
}

func (j *Job) tooLarge() error {
	return fmt.Errorf("the image is larger than %s; raise --max-size", flags.FormatSize(j.MaxBytes))
}

// Import stores source as name. It is a root filesystem, an OCI layout or the
// output of docker or podman save, each as a folder or a tar; "-" is a tar on stdin.
func (j *Job) Import(name, source string) error {
	if err := image.CheckName(name); err != nil {
		return err
	}
	info, file := image.Info{Name: name, Source: "standard input"}, os.Stdin
	if source != "-" {
		var err error
		if info.Source, err = filepath.Abs(source); err != nil {
			return err
		}
		if file, err = os.Open(source); err != nil {
			return fmt.Errorf("%w; name a folder or a tar, or use jailctl image pull for a registry", err)
		}
		defer file.Close()
	}
	stat, err := file.Stat()
	if err != nil {
		return err
	}
	if stat.IsDir() {
		if saved, err := j.importSaved(info, source); saved || err != nil {
			return err
		}
	}

	t, err := j.newTree()
	if err != nil {
		return err
	}
	defer t.close()
	if stat.IsDir() {
		err = t.addFolder(source)
	} else {
		err = t.addArchive(j.interruptible(file), false, io.Discard)
	}
	if err != nil {
		return err
	}
	switch saved, err := j.importSaved(info, t.Root); {
	case saved || err != nil:
		return err
	case t.entries == 0:
		return errEmpty
	case j.Tag != "":
		return errors.New("--tag picks among saved images, and this is a root filesystem; drop it")
	}
	return t.commit(info)
}

// interruptible returns a reader that fails when the job ends, even while a pipe is silent.
func (j *Job) interruptible(file *os.File) io.Reader {
	reader, writer := io.Pipe()
	context.AfterFunc(j.Context, func() { writer.CloseWithError(j.Context.Err()) })
	go func() {
		_, err := io.Copy(writer, file)
		writer.CloseWithError(err)
	}()
	return reader
}
