package gateway

import (
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/rootfs"
)

// trust is how a sandbox comes to trust the gateway's authority.
type trust struct {
	// usual is the host path of the authorities that it trusts anyway, or empty.
	usual string
	// java says that something will read the keystore.
	java  bool
	stage *os.File
}

// pointAtTrust names the whole bundle in most, since they replace a client's own authorities.
func pointAtTrust(b *plan.Builder) {
	for _, name := range []string{
		"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	} {
		b.SetEnv(name, mounts.TrustBundle)
	}
	b.SetEnv("NODE_EXTRA_CA_CERTS", mounts.TrustAuthority)
}

// install fills the sandbox's files, given the authority's certificate in PEM.
func (t *trust) install(authority []byte) error {
	usual, _ := os.ReadFile(t.usual)
	bundle := slices.Concat(authority, usual)
	err := errors.Join(t.fill(mounts.TrustAuthority, authority), t.fill(mounts.TrustBundle, bundle))
	if t.java && err == nil {
		err = t.fill(mounts.TrustKeystore, keystore(bundle))
	}
	if errors.Is(err, unix.ENOSPC) {
		return errors.New("the certificates that the sandbox must trust do not fit in its scratch space; they need 512K free, so raise --disk")
	} else if err != nil {
		return fmt.Errorf("give the sandbox the gateway's certificate: %w", err)
	}
	return nil
}

// fill follows no symlink, since in a session a command may have put one there.
func (t *trust) fill(place string, content []byte) error {
	how := &unix.OpenHow{Flags: unix.O_WRONLY | unix.O_TRUNC | unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(int(t.stage.Fd()), rootfs.ScratchPath(place), how)
	if err != nil {
		return &os.PathError{Op: "open", Path: place, Err: err}
	}
	defer unix.Close(fd)
	if n, err := unix.Write(fd, content); err != nil || n == len(content) {
		return err
	}
	return unix.ENOSPC
}

// keystore writes certificates in Java's JKS format, which every JVM reads as a trust store.
func keystore(bundle []byte) []byte {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	order := binary.BigEndian
	appendText := func(data []byte, text string) []byte {
		return append(order.AppendUint16(data, uint16(len(text))), text...)
	}
	var entries []byte
	count := 0
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			count++
			entries = appendText(order.AppendUint32(entries, trustedCertificate), strconv.Itoa(count)) // its alias
			entries = appendText(order.AppendUint64(entries, 0), "X.509")                              // its date and type
			entries = append(order.AppendUint32(entries, uint32(len(block.Bytes))), block.Bytes...)
		}
	}
	store := append(order.AppendUint32(order.AppendUint32(order.AppendUint32(nil, magic), version), uint32(count)), entries...)
	// The format ends in a digest that is keyed with the usual password, in UTF-16, and a fixed phrase.
	digest := sha1.Sum(append([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"), store...))
	return append(store, digest[:]...)
}
