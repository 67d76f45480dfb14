package serve

import (
	"errors"
	"io/fs"
	"net/http"
	"path"
	"strconv"
	"strings"
	"syscall"

	"github.com/jail/jail/cmd/internal/pool"
)

// metadataPrefix marks the extended attributes that are a file's metadata.
const metadataPrefix = "user.e2b."

func (c call) files() pool.Files { return c.box.Files(c.root) }

var errnoStatuses = map[syscall.Errno]int{
	syscall.ENOENT: http.StatusNotFound,
	syscall.EEXIST: http.StatusConflict,
	syscall.EACCES: http.StatusForbidden,
	syscall.EPERM:  http.StatusForbidden,
	syscall.EROFS:  http.StatusForbidden,
	syscall.ENOSPC: http.StatusInsufficientStorage,
	syscall.EDQUOT: http.StatusInsufficientStorage,
	syscall.EFBIG:  http.StatusInsufficientStorage,
	syscall.ENOMEM: http.StatusInsufficientStorage,
	syscall.EIO:    http.StatusInternalServerError,
}

// fileError passes on the words of a failure inside the sandbox, whose paths are the client's to know.
func fileError(err error) error {
	errno, inside := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, pool.ErrFull):
		return refuse(http.StatusTooManyRequests, "%v", err)
	case !inside || !errors.As(err, new(*fs.PathError)):
		return err
	case errnoStatuses[errno] != 0:
		return refuse(errnoStatuses[errno], "%v", err)
	}
	return invalid("%v", err)
}

// lookupError counts a path through a file as missing, so that the SDKs' exists is false for it.
func lookupError(err error) error {
	if errors.Is(err, syscall.ENOTDIR) {
		return refuse(http.StatusNotFound, "%v", err)
	}
	return fileError(err)
}

func addMetadata(to object, entry pool.Entry) object {
	metadata := map[string]string{}
	for name, value := range entry.Attributes {
		if key, ours := strings.CutPrefix(name, metadataPrefix); ours {
			metadata[key] = value
		}
	}
	if len(metadata) > 0 {
		to["metadata"] = metadata
	}
	return to
}

func describeEntry(entry pool.Entry) object {
	described := object{"name": path.Base(entry.Path), "path": entry.Path, "type": "FILE_TYPE_FILE", "size": strconv.FormatInt(entry.Size, 10),
		"mode": uint32(entry.Mode.Perm()), "permissions": entry.Mode.String(), "owner": entry.Owner, "group": entry.Group}
	if entry.Mode.IsDir() {
		described["type"] = "FILE_TYPE_DIRECTORY"
	}
	// A program can set any time, and one that protobuf cannot hold would fail a whole listing.
	if modified := entry.Modified.UTC(); modified.Year() >= 1 && modified.Year() <= 9999 {
		described["modifiedTime"] = modified
	}
	if entry.Target != "" {
		described["symlinkTarget"], described["isSymlink"] = entry.Target, true
	}
	return addMetadata(described, entry)
}

func entryReply(entry pool.Entry, err error) (object, error) {
	return object{"entry": describeEntry(entry)}, fileError(err)
}

type pathRequest struct{ Path string }

func stat(c call, request pathRequest) (object, error) {
	entry, err := c.files().Stat(c.Context(), request.Path)
	return entryReply(entry, lookupError(err))
}

func makeDir(c call, request pathRequest) (object, error) {
	return entryReply(c.files().MakeDir(c.Context(), request.Path))
}

func move(c call, request struct{ Source, Destination string }) (object, error) {
	if request.Source == "" || request.Destination == "" {
		return nil, invalid("a move needs a source and a destination")
	}
	return entryReply(c.files().Move(c.Context(), request.Source, request.Destination))
}

func remove(c call, request pathRequest) (object, error) {
	if request.Path == "" { // which would be the whole home folder
		return nil, invalid("the request needs a path")
	}
	return object{}, fileError(c.files().Remove(c.Context(), request.Path))
}

func listDir(c call, request struct {
	Path  string
	Depth uint32
}) (object, error) {
	entries, err := c.files().List(c.Context(), request.Path, int(max(request.Depth, 1)))
	described := make([]object, len(entries))
	for i, entry := range entries {
		described[i] = describeEntry(entry)
	}
	return object{"entries": described}, fileError(err)
}
