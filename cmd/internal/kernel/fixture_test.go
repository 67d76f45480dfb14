package kernel

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/blakesmith/ar"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	release    = "6.12.1-cloud-amd64"
	imageName  = "boot/vmlinuz-" + release
	configName = "boot/config-" + release
	drivers    = "lib/modules/" + release + "/kernel/"
	amd64      = "Package: linux-image-" + release + "\nArchitecture: amd64\n"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pack compresses with gzip, zstd or lz4, or not at all. The real package of integration/kernels has xz.
func pack(t testing.TB, method string, content []byte) []byte {
	var packed bytes.Buffer
	var w io.WriteCloser
	switch method {
	case "gzip":
		w = gzip.NewWriter(&packed)
	case "zstd":
		w, _ = zstd.NewWriter(&packed)
	case "lz4":
		legacy := lz4.NewWriter(&packed)
		check(t, legacy.Apply(lz4.LegacyOption(true)))
		w = legacy
	default:
		return content
	}
	_, err := w.Write(content)
	check(t, err)
	check(t, w.Close())
	return packed.Bytes()
}

// elfWith returns an ELF that has only a .modinfo section.
func elfWith(kind elf.Type, modinfo string) []byte {
	const names, headerSize, sectionSize = "\x00.modinfo\x00", 64, 64
	const dataAt = headerSize + 3*sectionSize
	header := elf.Header64{Type: uint16(kind), Machine: uint16(elf.EM_X86_64), Version: 1, Shoff: headerSize, Shentsize: sectionSize, Shnum: 3, Shstrndx: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	file, _ := binary.Append(nil, binary.LittleEndian, header)
	file, _ = binary.Append(file, binary.LittleEndian, []elf.Section64{
		{},
		{Type: uint32(elf.SHT_STRTAB), Off: dataAt, Size: uint64(len(names))},
		{Name: 1, Type: uint32(elf.SHT_PROGBITS), Off: dataAt + uint64(len(names)), Size: uint64(len(modinfo))},
	})
	return append(file, names+modinfo...)
}

func module(depends string) []byte {
	return elfWith(elf.ET_REL, "depends="+depends+"\x00vermagic="+release+" SMP\x00")
}

var vmlinux = elfWith(elf.ET_EXEC, "the kernel")

func bzImage(t testing.TB, method, release string) []byte {
	payload := pack(t, method, vmlinux)
	if method != "gzip" {
		payload = binary.LittleEndian.AppendUint32(slices.Clip(payload), uint32(len(vmlinux)))
	}
	image := make([]byte, 1024+7) // the boot sector, one of setup, and the decompressor
	image[0x1f1] = 1
	copy(image[0x202:], "HdrS\x0f\x02")
	binary.LittleEndian.PutUint16(image[0x20e:], 0x100)
	binary.LittleEndian.PutUint32(image[0x248:], 7)
	binary.LittleEndian.PutUint32(image[0x24c:], uint32(len(payload)))
	copy(image[0x300:], release+" (builder) #1\x00")
	return slices.Concat(image, payload, []byte("a signature"))
}

// tree returns the files of a sound package, whose drivers are all modules.
func tree(t testing.TB) map[string][]byte {
	var config strings.Builder
	for _, need := range needs {
		config.WriteString("CONFIG_" + need.option + map[bool]string{true: "=y\n", false: "=m\n"}[need.module == ""])
	}
	return map[string][]byte{
		imageName:  bzImage(t, "gzip", release),
		configName: []byte(config.String()),

		drivers + "drivers/virtio/virtio_mmio.ko.gz":            pack(t, "gzip", module("virtio,virtio_ring")),
		drivers + "drivers/virtio/virtio.ko":                    module(""),
		drivers + "drivers/virtio/virtio-ring.ko":               module("virtio"),
		drivers + "drivers/virtio/virtio_balloon.ko":            module("virtio"),
		drivers + "drivers/char/virtio_console.ko":              module("virtio-ring"),
		drivers + "fs/fuse/fuse.ko":                             module(""),
		drivers + "net/vmw_vsock/vsock.ko":                      module(""),
		drivers + "net/vmw_vsock/vmw_vsock_virtio_transport.ko": module("vsock,virtio"),
	}
}

func tarOf(t testing.TB, files map[string][]byte) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		check(t, w.WriteHeader(&tar.Header{Name: "./" + name, Size: int64(len(files[name]))}))
		_, err := w.Write(files[name])
		check(t, err)
	}
	check(t, w.Close())
	return archive.Bytes()
}

func deb(t testing.TB, control string, data []byte) []byte {
	var archive bytes.Buffer
	w := ar.NewWriter(&archive)
	check(t, w.WriteGlobalHeader())
	for i, content := range [][]byte{[]byte("2.0\n"), tarOf(t, map[string][]byte{"control": []byte(control)}), data} {
		check(t, w.WriteHeader(&ar.Header{Name: []string{"debian-binary", "control.tar", "data.tar"}[i], Mode: 0o644, Size: int64(len(content))}))
		_, err := w.Write(content)
		check(t, err)
	}
	return archive.Bytes()
}
