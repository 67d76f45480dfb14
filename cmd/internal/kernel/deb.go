package kernel

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"

	"github.com/blakesmith/ar"

	"github.com/jail/jail/nsjail/kernels"
)

// readPackage reads a .deb: an ar archive with control.tar and then data.tar, each of which may be compressed. See deb(5).
func readPackage(file io.Reader) (parts, error) {
	stream := bufio.NewReader(io.LimitReader(file, maxPackage))
	if head, _ := stream.Peek(len(ar.GLOBAL_HEADER)); string(head) != ar.GLOBAL_HEADER {
		return nil, errors.New("it is not a Debian package (.deb); on Debian, get one with: " + kernels.GetCommand)
	}
	archive := ar.NewReader(stream)
	var control []byte
	for {
		name, err := nextMember(archive)
		switch {
		case err != nil:
		case strings.HasPrefix(name, "control.tar"):
			err = eachFile(archive, maxControl, func(header *tar.Header, content io.Reader) (err error) {
				if path.Clean(header.Name) == "control" {
					control, err = readAll(content, maxControl)
				}
				return err
			})
		case strings.HasPrefix(name, "data.tar"):
			if err := checkControl(string(control)); err != nil {
				return nil, err
			}
			p := parts{}
			err = eachFile(archive, maxPackage, func(header *tar.Header, content io.Reader) error { return p.add(header.Name, content, header.Size) })
			if err == nil && len(p) == 0 {
				return nil, pointToKernel(string(control))
			} else if err == nil {
				return p, nil
			}
		}
		if errors.Is(err, errTooLarge) {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("the package is damaged or cut short (%w); download it again", err)
		}
	}
}

func nextMember(archive *ar.Reader) (name string, err error) {
	malformed := errors.New("a member has a malformed header")
	defer func() {
		if recover() != nil { // the library slices a member's mode without looking at its length
			err = malformed
		}
	}()
	header, err := archive.Next()
	if err != nil {
		return "", err
	} else if header.Size < 0 {
		return "", malformed
	}
	return header.Name, nil
}

// eachFile visits the regular files of a tar archive, which may be compressed.
func eachFile(packed io.Reader, limit int64, visit func(*tar.Header, io.Reader) error) error {
	stream, err := decompress(packed)
	if err != nil {
		return err
	}
	bounded := &io.LimitedReader{R: stream, N: limit}
	room := limit // a sparse file is larger than its part of the stream
	for archive := tar.NewReader(bounded); ; {
		header, err := archive.Next()
		if err == io.EOF {
			_, err = io.Copy(io.Discard, bounded) // the compression's checksum comes last
			if bounded.N > 0 {
				return err
			}
		}
		if bounded.N == 0 || err == nil && header.Size > min(room, bounded.N) {
			return tooLarge("the unpacked package", limit)
		} else if err == nil && header.Typeflag == tar.TypeReg {
			room -= header.Size
			err = visit(header, archive)
		}
		if err != nil {
			return err
		}
	}
}

// field returns a one-line field of a control file, or is empty.
func field(control, name string) string {
	_, rest, _ := strings.Cut("\n"+control, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

func checkControl(control string) error {
	if arch := field(control, "Architecture"); arch != "amd64" {
		return fmt.Errorf("the package is for the architecture %.20q, and a guest needs amd64", arch)
	} else if strings.HasSuffix(field(control, "Package"), "-dbg") {
		return errors.New("the package holds debugging symbols; get the one without -dbg in its name")
	}
	return nil
}

// pointToKernel is the error for a package that holds no kernel. A meta package names the one that does.
func pointToKernel(control string) error {
	name := regexp.MustCompile(`linux-image-[0-9][a-z0-9.+-]{0,80}`).FindString(field(control, "Depends"))
	if name == "" {
		return errNoKernel
	}
	return fmt.Errorf("it is a meta package, which holds no kernel; run: apt-get download %s && jailctl kernel import %[1]s_*.deb", name)
}
